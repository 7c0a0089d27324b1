package cron

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

var (
	zoneShape = regexp.MustCompile(`^[A-Za-z][\w+-]*(/[\w+-]+)*$`)
	zoneWord  = regexp.MustCompile(`[A-Za-z]+`)
)

// irregularWords are the words in IANA names that are not simply capitalised.
const irregularWords = `ACT BajaNorte BajaSur CDT CET CHAT CST ComodRivadavia DeNoronha DumontDUrville
	EDT EET EST EasterIsland GB GMT HST IN LHI MDT MET MST McMurdo NSW NZ PDT PRC PST ROC ROK SU
	UCT US UTC WET au es of`

// loadZone finds a zone by its IANA name, in any case. load is [time.LoadLocation].
func loadZone(zone string, load func(string) (*time.Location, error)) (*time.Location, error) {
	if len(zone) > maxZone {
		return nil, fmt.Errorf("time zone is %d bytes, must be at most %d", len(zone), maxZone)
	}
	name := strings.ReplaceAll(tidy(zone), " ", "_")
	switch area, _, _ := strings.Cut(strings.ToLower(name), "/"); area {
	case "local", "localtime", "posixrules", "posix", "right":
		return nil, fmt.Errorf("time zone %q differs between machines, must be an IANA name such as Europe/Paris", zone)
	}
	if name == "" {
		return time.UTC, nil
	}
	if zoneShape.MatchString(name) {
		// The proper case goes first: a file system that ignores case would
		// accept a spelling that other machines then fail to load.
		for _, spelling := range [...]string{zoneWord.ReplaceAllStringFunc(name, properCase), name} {
			if location, err := load(spelling); err == nil {
				return location, nil
			}
		}
	}
	if _, err := load("Europe/Paris"); err != nil {
		return nil, fmt.Errorf(`time zone %q: no zone database found; install the tzdata package or add import _ "time/tzdata" to the program`, zone)
	}
	return nil, fmt.Errorf("time zone %q is unknown, must be an IANA name such as Europe/Paris", zone)
}

func properCase(word string) string {
	for irregular := range strings.FieldsSeq(irregularWords) {
		if strings.EqualFold(word, irregular) {
			return irregular
		}
	}
	return strings.ToUpper(word[:1]) + strings.ToLower(word[1:])
}
