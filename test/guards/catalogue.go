package main

// topics has a function from each catalogue_*.go, which lists that topic's guards.
var topics []func() []guard

func catalogue() (guards []guard) {
	for _, topic := range topics {
		guards = append(guards, topic()...)
	}
	return guards
}
