package main

func init() { topics = append(topics, operatingGuards) }

// operatingGuards has what keeps an operator from ending a wait that was not meant.
func operatingGuards() []guard {
	shown := test{"dashboard", "TestAWorkflowIsShownSignalledAndBroughtForward"}
	return []guard{
		{"operating: a stale form ends no later sleep", shown,
			goFunc("dashboard", "handler.runNow").replace("token != fmt.Sprint(job.FencingToken)", "job.ID == 0")},
		{"operating: running now ends no wait for a signal", test{"admin", "TestAWorkflowIsShownFromItsWaitsToItsResult"},
			query("AdminEndSleeps").ignore("w.type = 'sleep'")},
	}
}
