package main

import (
	"go/scanner"
	"go/token"
	"regexp"
	"strings"
)

// word is one token of Go or SQL.
type word struct {
	text   string
	offset int
}

var sqlToken = regexp.MustCompile(`--.*|'[^']*'|\$?\w+|[<>=!]+|\S`)

func sqlWords(code string) (words []word) {
	for _, at := range sqlToken.FindAllStringIndex(code, -1) {
		if text := code[at[0]:at[1]]; !strings.HasPrefix(text, "--") {
			words = append(words, word{text, at[0]})
		}
	}
	return words
}

// goWords leaves out the punctuation that depends on line breaks: semicolons and trailing commas.
func goWords(code string) (words []word) {
	file := token.NewFileSet().AddFile("", -1, len(code))
	var s scanner.Scanner
	s.Init(file, []byte(code), nil, 0)
	for pos, tok, text := s.Scan(); tok != token.EOF; pos, tok, text = s.Scan() {
		if n := len(words); n > 0 && words[n-1].text == "," && (tok == token.RPAREN || tok == token.RBRACE) {
			words = words[:n-1]
		}
		if text == "" {
			text = tok.String()
		}
		if tok != token.SEMICOLON {
			words = append(words, word{text, file.Offset(pos)})
		}
	}
	return words
}
