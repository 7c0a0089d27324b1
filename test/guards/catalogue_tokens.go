package main

func init() { topics = append(topics, tokenGuards) }

// tokenGuards has every comparison of a token.
func tokenGuards() (guards []guard) {
	owner := func(statement string) test {
		return test{"internal/store", "TestEachStatementKnowsTheOwnerByItsTokens/" + statement}
	}
	for _, s := range []struct {
		statement      string
		in             place
		fencing, lease string
	}{
		{"gate", function("gate"), "j.fencing_token = NEW.fencing_token", "j.lease_token = NEW.lease_token"},
		{"OpenEffect", function("enter_ledger"), "j.fencing_token = fencing", "j.lease_token = lease"},
		{"Complete", query("Complete"), "o.fencing_token = done.fencing_token", "o.lease_token = done.lease_token"},
		{"Fail", query("Fail"), "c.fencing_token = ended.fencing_token", "c.lease_token = ended.lease_token"},
		{"Renew", query("Renew"), "o.fencing_token = held.fencing_token", "o.lease_token = held.lease_token"},
		{"ParkOnCall", query("ParkOnCall"), "j.fencing_token = $5::bigint", "j.lease_token = $6::bigint"},
		{"HoldRate", query("HoldRate"), "j.fencing_token = $2::bigint", "j.lease_token = $3::bigint"},
		{"ClaimedJobs", query("ClaimedJobs"), "", "j.lease_token = ANY ($1::bigint[])"},
		{"ExpireLease", query("ExpireLease"), "", "o.lease_token = $2::bigint"},
		{"StaleTags", query("StaleTags"), "", "j.lease_token = split_part(seen.tag, ':', 4)::bigint"},
		{"GetEffect", query("GetEffect"), "", "j.lease_token = e.lease_token"},
		{"InProgress", query("AdminEffects"), "", "j.lease_token = e.lease_token"},
		{"InDoubt", query("AdminWalkUnresolved"), "", "j.lease_token = e.lease_token"},
	} {
		if s.fencing != "" {
			guards = append(guards, guard{"fencing token in " + s.statement, owner(s.statement), s.in.ignore(s.fencing)})
		}
		guards = append(guards, guard{"lease token in " + s.statement, owner(s.statement), s.in.ignore(s.lease)})
	}
	guards = append(guards, requestTokenGuards()...)
	guards = append(guards, workflowTokenGuards()...)
	guards = append(guards, batchTokenGuards()...)
	guards = append(guards, tagTokenGuards()...)
	ownership := goFunc("internal/lease", "Claim.OwnershipOf")
	return append(guards,
		guard{"fencing token in CheckOwnership", owner("CheckOwnership"), ownership.replace("row.FencingToken != c.FencingToken", "false")},
		guard{"lease token in CheckOwnership", owner("CheckOwnership"), ownership.replace("row.LeaseToken != c.LeaseToken", "false")},
		guard{"lease token in EndCall", test{"admin", "TestResolveIsRefusedDuringTheCallAndBeatsALateOutcome"},
			query("EndCall").ignore("e.lease_token = $9::bigint")},
		guard{"lease token after Once's broken commit", test{"ledger", "TestAnEvictedCallReportsALostLease"},
			goFunc("internal/effect", "effect.once").replace("row.LeaseToken == e.writer.LeaseToken", "true")},
		guard{"lease token after an intent's broken commit", test{"ledger", "TestAnEvictedIntentIsNotMistakenForItsSuccessors"},
			goFunc("internal/effect", "try.commitIntent").replace("row.LeaseToken == t.writer.LeaseToken", "true")},
	)
}
