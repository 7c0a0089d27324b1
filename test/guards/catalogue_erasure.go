package main

func init() { topics = append(topics, erasureGuards) }

func inTenants(name string) test { return test{"test/tenants", name} }

// erasureGuards has what lets an erasure find a tag's data, and what keeps an effect from happening again afterwards.
func erasureGuards() []guard {
	replay, dump := inTenants("TestP14AnErasedResultIsAnErrorAndNeverANewCall"), inTenants("TestP14APlantedSecretIsAbsentFromADump")
	writers, copies := inTenants("TestP14ARowKeepsTheTagsOfEachWriter"), inTenants("TestP14AnotherJobsCopiesAreErasedToo")
	shared := inTenants("TestP14ARowThatABatchSharesIsErasedForAnyOfItsJobs")
	return []guard{
		{"erasure: the error of a replay", replay, goFunc("internal/effect", "effect.matches").replace("case row.Erased:", "case false:")},
		{"erasure: the method that stops a released worker", replay, query("EraseEffects").replace("ELSE 'once' END", "ELSE e.method END")},
		{"erasure: a pruned job's ledger rows", dump, function("hand_down_tags").replace("e.tags || OLD.tags", "e.tags")},
		{"erasure: a locked row of a pruned job", writers, function("hand_down_tags").replace("changed < cardinality(wanted)", "false")},
		{"erasure: the rows of a job that was deleted by hand", inTenants("TestP14TheRowsOfAJobThatWasDeletedByHandAreErased"),
			trigger("tag_orphans").replace("OLD.tags IS NOT NULL", "false")},
		{"erasure: a row that a batch shares", shared, goFunc("internal/effect", "effect.storedTags").replace("batch.tags...", "batch.tags[:0]...")},
		{"erasure: an item that a batch shares", shared, goFunc("internal/effect", "each.open").replace("slices.Contains(p.Shared, true)", "false")},
		{"erasure: a pruned child's copies", copies, function("hand_down_tags").replace("IF OLD.in_workflow", "IF false")},
		{"erasure: a signal's copies", copies, function("send_signal").replace("tags = send_signal.tags, settled_at", "settled_at")},
		{"erasure: an earlier writer's tags", writers, trigger("keep_writer_tags").replace("NEW.job_id <> OLD.job_id", "false")},
		{"erasure: the audit log", dump, trigger("tag_audit_entry").replace("NEW.note IS NOT NULL OR NEW.result IS NOT NULL", "false")},
		{"erasure: a late answer's result", replay, function("tag_audit_entry").replace("IF effect.erased", "IF false")},
		{"erasure: the cancellation of a running job", inTenants("TestP14ARunningJobCannotWriteItsDataBack"),
			goFunc("admin", "eraseJobs").replace("slices.Contains(cancelling.states, j.State)", "false")},
		{"erasure: a retry by plain SQL", inTenants("TestP14AnErasedJobIsNeverRetried"), trigger("refuse_erased").replace("NEW.finished_at IS NULL", "false")},
		{"erasure: a running request's response", inTenants("TestP14ARunningRequestCannotStoreItsResponse"),
			query("EraseRequests").replace(", lease_token = 0", "")},
		{"erasure: an undo's data", inTenants("TestP14UndosRunBeforeTheirDataIsErased"), goFunc("admin", "eraseJobs").replace("case j.HasUndos:", "case false:")},
		{"erasure: a released worker's scheduled job", inTenants("TestScheduledJobsHaveTheSchedulesTags"), trigger("tag_ticks").replace("NEW.tags IS NOT NULL", "false")},
	}
}

func tagTokenGuards() []guard {
	return []guard{
		{"erasure: token in TagRequest", inTenants("TestARepeatedRequestAddsNoTags"), query("TagRequest").ignore("r.lease_token = $3::bigint")},
	}
}
