package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fencepost-go/fencepost/internal/parse"
)

// singleValue is a flag that takes one value. Left to itself, pflag would keep
// only the last of several, and read 010 as octal.
type singleValue struct {
	pflag.Value
	flag *pflag.Flag
}

// checkValues applies singleValue's rules to every flag of cmd and its subcommands.
func checkValues(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if _, repeatable := f.Value.(pflag.SliceValue); !repeatable {
			f.Value = singleValue{f.Value, f}
		}
	})
	for _, sub := range cmd.Commands() {
		checkValues(sub)
	}
}

func (v singleValue) Set(text string) error {
	text, err := v.plain(text)
	if err != nil {
		return err
	}
	before := v.String()
	if err := v.Value.Set(text); err != nil {
		return err
	}
	if v.flag.Changed && v.String() != before {
		// It quotes neither value, since one may hold a password.
		return usagef("--%s was given twice with different values, and takes only one", v.flag.Name)
	}
	return nil
}

// plain rewrites a number or a boolean in the form that pflag reads correctly.
func (v singleValue) plain(text string) (string, error) {
	if _, own := v.Value.(*jobID); own {
		return text, nil
	}
	switch v.Type() {
	case "int", "int32", "int64", "uint", "uint32", "uint64":
		n, err := parse.Whole(text)
		return strconv.FormatInt(n, 10), err
	case "bool":
		b, err := parse.Bool(text)
		return strconv.FormatBool(b), err
	}
	return text, nil
}

// flagError words a refused value without pflag's preamble, which quotes it in full.
func flagError(_ *cobra.Command, err error) error {
	if own, ok := errors.AsType[usageError](err); ok {
		return own
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return usagef("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
	}
	return err
}

// refuseSlips finds two slips that parse: a flag that took the next flag as its value, as
// after an unset shell variable, and a switch whose true or false became an argument.
func refuseSlips(cmd *cobra.Command, args []string) error {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	for i := 0; i+1 < len(args); i++ {
		f, next := flagNamed(cmd, args[i]), args[i+1]
		switch {
		case f == nil || strings.Contains(args[i], "="):
		case f.NoOptDefVal == "" && flagNamed(cmd, next) != nil:
			name, _, _ := strings.Cut(next, "=")
			return usagef("--%s has no value, since %s follows it; if that is the value, write --%[1]s=%[2]s", f.Name, name)
		case f.NoOptDefVal != "" && (strings.EqualFold(next, "true") || strings.EqualFold(next, "false")):
			return usagef("%s would be an argument, and not the value of --%s; write --%[2]s=%[1]s, or put the argument first", next, f.Name)
		}
	}
	return nil
}

// flagNamed returns the flag that a word such as --kind, --kind=a or -y names, or nil.
func flagNamed(cmd *cobra.Command, word string) *pflag.Flag {
	word, _, _ = strings.Cut(word, "=")
	if name, long := strings.CutPrefix(word, "--"); long {
		return cmd.Flags().Lookup(name)
	}
	if len(word) == 2 && word[0] == '-' {
		return cmd.Flags().ShorthandLookup(word[1:])
	}
	return nil
}
