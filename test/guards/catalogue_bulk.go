package main

func init() { topics = append(topics, bulkGuards) }

func bulkGuards() []guard {
	return []guard{
		{"a bulk action sees what operators did since the count", test{"dashboard", "TestAFormSentTwiceActsOnceAndSaysSo"},
			query("AdminJobsSince").replace("'retried', ", "")},
		{"a pause is not shortened unseen", test{"dashboard", "TestAPauseIsNotShortenedUnseen"},
			query("AdminPause").replace("p.paused_until <= excluded.paused_until", "true")},
	}
}
