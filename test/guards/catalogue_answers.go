package main

func init() { topics = append(topics, answerGuards) }

// answerGuards has what ties an answer to the try that the operator looked at.
func answerGuards() []guard {
	pages := test{"dashboard", "TestAnOldListOrFormCannotAnswerForANewTry"}
	commands := test{"cmd/fencepost", "TestAnOldCommandCannotAnswerForANewTry"}
	late := test{"admin", "TestALateReportIsRaisedUntilItIsCleared"}
	sheet := test{"admin", "TestASheetAnswersOnlyForWhatWasExported"}
	return []guard{
		{"answers: a stale answer is refused", test{"admin", "TestAStaleAnswerIsRefusedAndKept"},
			goFunc("admin", "Answer.news").replace("!a.IfUpdatedAt.Equal(e.UpdatedAt)", "false")},
		{"answers: a link names the revision that was listed", pages,
			goFunc("dashboard", "seenAt").replace(`r.URL.Query().Get("seen")`, `""`)},
		{"answers: a stale page offers no answer for the new try", pages,
			goFunc("dashboard", "handler.askResolve").replace("!seen.Equal(e.UpdatedAt)", "false")},
		{"answers: a call's page does not update its links", pages,
			goFunc("dashboard", "handler.entry").replace("!e.InDoubt", "true")},
		{"answers: a command must say which try it means", commands,
			goFunc("cmd/fencepost", "resolveFlags.pin").replace("n > 0 &&", "false &&")},
		{"answers: a sheet names the revision that was exported", sheet,
			goFunc("admin", "SheetRow.answer").replace("a.IfUpdatedAt, err =", "_, err =")},
		{"answers: a late report is told from an agreeing answer", late,
			goFunc("admin", "Answer.about").replace("len(later) > 0 &&", "false &&")},
		{"answers: no further try after a late report", late,
			goFunc("admin", "Answer.news").replace("e.MayBeTwice", "false")},
	}
}
