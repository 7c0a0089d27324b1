package check

import (
	"go/build"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

const epoch = 1_000_000

func at(seconds float64) time.Time {
	return time.Unix(epoch, 0).Add(time.Duration(seconds * float64(time.Second)))
}

// story is the evidence of a small run. A job's id is also its order's Ref, and all run in process 1.
type story struct{ Evidence }

// The jobs of sound.
const (
	transfer = iota + 1
	charge
	mail
	refresh1
	refresh2
	export1
	export2
	export3
	posting1
	posting2
	tick
	spare
)

func (s *story) order(job int64, kind, key string, committed float64) {
	s.Orders = append(s.Orders, Order{Batch: 1, Ref: job, Kind: kind, Job: job, Key: key, Committed: at(committed)})
	s.Jobs = append(s.Jobs, Job{ID: job, Kind: kind, State: "completed"})
	s.Batches[0].Orders++
}

func (s *story) lease(job, token int64, from, to float64, state string) {
	s.Transitions = append(s.Transitions,
		Transition{Job: job, Token: token, Was: "queued", State: "running", Asked: at(from), At: at(from), PID: 1},
		Transition{Job: job, Token: token, Was: "running", State: state, At: at(to), PID: 1, Expires: at(to + 1)})
}

// finish runs a job to its end, with its effect just before that.
func (s *story) finish(job, token int64, from, to float64) {
	s.lease(job, token, from, to, "completed")
	s.Effects = append(s.Effects, Effect{Ref: job, Job: job, Token: token, PID: 1, Committed: at(to - 0.001)})
}

func (s *story) send(kind string, job, token int64, when float64, key, was string, receipt int64) {
	s.Intents = append(s.Intents, Intent{Job: job, Token: token, Key: key, Was: was, Committed: at(when)})
	s.Sends = append(s.Sends, Send{
		Kind: kind, Ref: job, Job: job, Token: token, PID: 1, Key: key, InDoubt: was == "unknown" || was == "calling",
		Began: at(when - 0.01), Arrived: at(when + 0.01), Receipt: receipt,
	})
}

func (s *story) effect(ref int64) *Effect {
	return &s.Effects[slices.IndexFunc(s.Effects, func(e Effect) bool { return e.Ref == ref })]
}

// span returns the transitions that began and ended a lease.
func (s *story) span(job, token int64) (claimed, ended *Transition) {
	i := slices.IndexFunc(s.Transitions, func(t Transition) bool { return t.Job == job && t.Token == token })
	return &s.Transitions[i], &s.Transitions[i+1]
}

// move gives a job's only lease, and its effect, other times.
func (s *story) move(job int64, from, to float64) {
	claimed, ended := s.span(job, 1)
	claimed.Asked, claimed.At, ended.At, ended.Expires = at(from), at(from), at(to), at(to+1)
	s.effect(job).Committed = at(to - 0.001)
}

// lateTakeover leaves the transfer's first lease expired for ten seconds.
func (s *story) lateTakeover() {
	_, reaped := s.span(transfer, 1)
	reaped.Expires = at(10)
}

// starve starves the pool of the transfer's first owner, whose lease runs out at second 19.
func (s *story) starve(from, to float64) *Starvation {
	starved := Starvation{Job: transfer, Token: 1, Span: Span{at(from), at(to)}}
	for second := from; second < to; second += 0.25 {
		starved.Beats = append(starved.Beats, at(second))
	}
	s.Starvations = []Starvation{starved}
	return &s.Starvations[0]
}

// dieInCrash makes the transfer die of the end of its first process, at second 17.
func (s *story) dieInCrash() {
	_, reaped := s.span(transfer, 1)
	reaped.State, reaped.Spent = "dead", true
	s.Kills = []Kill{{PID: 1, At: at(17)}}
}

// lostMail adds a send of the mail at second 5, whose intent is not on record.
func (s *story) lostMail(key string) {
	s.Sends = append(s.Sends, Send{Kind: Mail, Ref: mail, Job: mail, Token: 2, PID: 1, Key: key, Began: at(5), Arrived: at(5.1), Receipt: 99})
}

// sound breaks no rule. Its sends are the charge's two and then the mail's two.
func sound() *story {
	s := &story{Evidence{
		Rules: Rules{
			Accounts: 2, OpeningBalance: 100, Lease: 3 * time.Second, Grace: 5 * time.Second, Backoff: 3 * time.Second,
			Beat: time.Second, Nap: time.Second, Concurrency: 2, KeyConcurrency: 1, Rate: 10, Burst: 2,
		},
		Tables: Tables{Balances: map[int32]int64{0: 70, 1: 130}, Plain: slices.Clone(controls)},
		Notes: Notes{
			Batches: []Batch{{ID: 1, Acknowledged: true, Span: Span{at(0), at(0)}}},
			Beats:   make([][]time.Time, 1), Struck: map[string]int{"SIGKILL": 1}, Calm: at(0),
		},
		Voided: map[string]bool{"m1": true},
	}}
	for second := range 30 {
		s.Beats[0] = append(s.Beats[0], at(float64(second)))
	}

	s.order(transfer, Transfer, "", 0)
	s.Orders[0].Payee, s.Orders[0].Amount = 1, 30
	s.lease(transfer, 1, 1, 20, "queued")
	_, reaped := s.span(transfer, 1)
	reaped.Event, reaped.Expires, reaped.RunAt = eventReaped, at(19), at(21)
	s.finish(transfer, 2, 21, 22)

	s.order(charge, Charge, "", 0)
	s.lease(charge, 1, 1, 2, "queued")
	s.send(Charge, charge, 1, 1.5, "c", "", 7)
	s.finish(charge, 2, 3, 4)
	s.send(Charge, charge, 2, 3.5, "c", "unknown", 7)
	s.effect(charge).Receipt = 7

	s.order(mail, Mail, "", 0)
	s.lease(mail, 1, 1, 2, "dead")
	s.Transitions[len(s.Transitions)-1].Event = "in_doubt"
	s.send(Mail, mail, 1, 1.5, "m1", "", 0)
	s.Transitions = append(s.Transitions, Transition{Job: mail, Token: 1, Was: "dead", State: "queued", At: at(3)})
	s.finish(mail, 2, 8, 9)
	s.send(Mail, mail, 2, 8.5, "m2", "not_applied", 8)
	s.effect(mail).Receipt = 8

	for _, j := range []struct {
		id                 int64
		kind, key          string
		enqueued, from, to float64
	}{
		{refresh1, Refresh, "a", 0, 1, 2}, {refresh2, Refresh, "a", 3, 4, 5},
		{export1, Export, "a", 0, 1, 3}, {export2, Export, "b", 0, 1, 3}, {export3, Export, "c", 0, 4, 5},
		{posting1, Posting, "a", 0, 3, 4}, {posting2, Posting, "a", 0, 5, 6},
	} {
		s.order(j.id, j.kind, j.key, j.enqueued)
		s.finish(j.id, 1, j.from, j.to)
	}

	s.Jobs = append(s.Jobs, Job{ID: tick, Kind: Tick, State: "completed", Tick: epoch})
	s.finish(tick, 1, 1, 2)
	s.effect(tick).Ref = -epoch
	return s
}

type plant struct {
	name string
	rule Rule
	// says is part of the violation's text.
	says  string
	plant func(*story)
}

var plants = []plant{
	{"an order's job is gone", NothingLost, "there is no transfer job", func(s *story) { s.Jobs = s.Jobs[1:] }},
	{"two orders share a job", NothingLost, "another's", func(s *story) { s.Orders[export2-1].Job = export1 }},
	{"a job never finishes", NothingLost, "ended queued", func(s *story) { s.Jobs[0].State = "queued" }},
	{"a job dies early", NothingLost, "attempts left", func(s *story) { _, end := s.span(charge, 1); end.State = "dead" }},
	{"an effect is missing", NothingLost, "missing", func(s *story) { s.Effects = s.Effects[1:] }},
	{"an acknowledged batch is gone", NothingLost, "has 0 of", func(s *story) {
		s.Batches, s.Losses = append(s.Batches, Batch{ID: 2, Orders: 3, Acknowledged: true, Span: Span{at(1), at(2)}}), []Span{{at(3), at(4)}}
	}},
	{"half a batch survives a failover", NothingLost, "has 10 of", func(s *story) { s.Batches[0].Orders, s.Losses = 20, []Span{{at(0), at(4)}} }},
	{"a receipt is made up", NothingLost, "did not give", func(s *story) { s.effect(charge).Receipt = 1 }},

	{"a job has no order", NothingInvented, "job 12 has no order", func(s *story) { s.Jobs = append(s.Jobs, Job{ID: spare, State: "completed"}) }},
	{"an effect has no order", NothingInvented, "effect 12", func(s *story) { s.effect(export1).Ref = spare }},
	{"a rollback leaves orders", NothingInvented, "rolled back", func(s *story) { s.Batches[0].RolledBack = true }},

	{"each owner commits the effect", NoEffectTwice, "was written by", func(s *story) {
		s.Effects = append(s.Effects, Effect{Ref: transfer, Job: transfer, Token: 1, PID: 1, Committed: at(2)})
	}},
	{"a card is charged twice", NoEffectTwice, "2 times", func(s *story) { s.Sends[0].Receipt = 6 }},
	{"a mail in doubt is sent again", NoEffectTwice, "at most once", func(s *story) {
		s.Sends[2].Key, s.Intents[2].Key, s.Intents[3].Was, s.Sends[3].InDoubt = "m2", "m2", "unknown", true
	}},

	{"money appears", MoneyConserved, "in all", func(s *story) { s.Balances[0]++ }},
	{"money moves twice", MoneyConserved, "should hold", func(s *story) { s.Balances[0], s.Balances[1] = 40, 160 }},

	{"a live lease is taken", OneOwner, "ran until", func(s *story) { _, end := s.span(transfer, 1); end.Expires = at(21) }},
	{"a running job is claimed", OneOwner, "while running", func(s *story) { claimed, _ := s.span(transfer, 2); claimed.Was = "running" }},
	{"a token is used again", OneOwner, "claimed with token 1", func(s *story) { claimed, _ := s.span(transfer, 2); claimed.Token = 1 }},
	{"a token is reset", OneOwner, "without a claim", func(s *story) { _, end := s.span(transfer, 2); end.Token = 0 }},
	{"a completed job comes back", OneOwner, "after it had completed", func(s *story) {
		s.Transitions = append(s.Transitions, Transition{Job: transfer, Token: 2, Was: "completed", State: "queued"})
	}},
	{"an old worker takes a new kind", OneOwner, "does not handle", func(s *story) { s.Introduced = map[string]int{Export: 1} }},

	{"an effect commits after a takeover", NoStaleWrite, "lost the job", func(s *story) {
		s.effect(transfer).Token, s.effect(transfer).Committed = 1, at(20.000002)
	}},
	{"an intent commits after a takeover", NoStaleWrite, "an intent", func(s *story) { s.Intents[0].Committed = at(2.5) }},
	{"an effect has no lease", NoStaleWrite, "not been given out", func(s *story) { s.effect(transfer).Token = 3 }},
	{"a rewound token's first holder writes", NoStaleWrite, "given to process 1", func(s *story) { s.effect(transfer).PID = 2 }},

	{"a retry has a new key", OneKey, "and under", func(s *story) { s.Sends[1].Key, s.Intents[1].Key = "d", "d" }},
	{"a key changes without an operator", OneKey, "and under", func(s *story) { s.Voided = nil }},
	{"a key changes with a failover", OneKey, "and under", func(s *story) { s.Losses = []Span{{at(4), at(6)}}; s.lostMail("m3") }},
	{"two calls share a key", OneKey, "share", func(s *story) { s.Sends[3].Key, s.Intents[3].Key = "c", "c" }},

	{"the handler is not told of doubt", DoubtRecorded, "InDoubt false", func(s *story) { s.Sends[1].InDoubt = false }},
	{"the ledger forgets the doubt", DoubtRecorded, `"not_applied"`, func(s *story) { s.Intents[1].Was = "not_applied" }},
	{"a send precedes its intent", DoubtRecorded, "no intent", func(s *story) { s.Intents[0].Committed = at(1.9) }},
	{"an intent is lost outside a failover", DoubtRecorded, "no intent", func(s *story) { s.Losses = []Span{{at(6), at(7)}}; s.lostMail("m2") }},
	{"one intent covers two sends", DoubtRecorded, "twice on one intent", func(s *story) { s.Sends = append(s.Sends, s.Sends[1]) }},

	{"twins are live together", UniqueJobs, "joined", func(s *story) { s.Orders[refresh2-1].Committed = at(1.5) }},
	{"a retry revives a twin", UniqueJobs, "joined", func(s *story) {
		_, end := s.span(refresh1, 1)
		end.State = "dead"
		s.Transitions = append(s.Transitions, Transition{Job: refresh1, Token: 1, Was: "dead", State: "queued", At: at(4)})
		s.lease(refresh1, 2, 6, 7, "completed")
	}},
	{"different keys are merged", UniqueJobs, "called a duplicate", func(s *story) {
		s.Orders = append(s.Orders, Order{Ref: spare, Kind: Refresh, Job: refresh1, Key: "b", Duplicate: true})
	}},

	{"a tick fires twice", OneJobPerTick, "2 jobs", func(s *story) { s.Jobs = append(s.Jobs, Job{ID: spare, Tick: epoch}) }},
	{"a tick is skipped", OneJobPerTick, "0 jobs", func(s *story) { s.Jobs = append(s.Jobs, Job{ID: spare, Tick: epoch + 2}) }},
	{"the schedule stops", OneJobPerTick, "0 jobs", func(s *story) { s.Calm = at(2) }},
	{"the schedule never starts", OneJobPerTick, "never", func(s *story) { s.Jobs = s.Jobs[:tick-1] }},

	{"too many run at once", LimitsKept, "exports: ", func(s *story) { s.move(export3, 2, 5) }},
	{"too many of a key run at once", LimitsKept, "exports of a", func(s *story) { s.Orders[export2-1].Key = "a" }},
	{"starts outrun the rate", LimitsKept, "ahead of the rate", func(s *story) { s.move(export1, 1, 1.01); s.move(export3, 1.05, 2) }},
	{"ordered jobs overlap", LimitsKept, "postings of a", func(s *story) { s.move(posting2, 3.5, 6) }},
	{"ordered jobs swap", LimitsKept, "overtook", func(s *story) { s.move(posting2, 1, 2) }},

	{"a takeover is late", TimelyRecovery, "after its lease ended", (*story).lateTakeover},
	{"a takeover puts the job off", TimelyRecovery, "put off", func(s *story) { _, end := s.span(transfer, 1); end.RunAt = at(24) }},
	{"a dead worker's lease runs on", TimelyRecovery, "killed", func(s *story) { s.Kills = []Kill{{1, at(10)}} }},
	{"a frozen worker keeps its locks", TimelyRecovery, "kept its locks", func(s *story) { s.Holds = []Span{{at(1), at(12)}} }},

	{"a job dies of a crash that it shared", NoHealthyJobDead, "other jobs shared", func(s *story) {
		s.dieInCrash()
		s.lease(spare, 1, 16, 19, "queued")
		s.Transitions[len(s.Transitions)-1].Event = eventReaped
	}},
	{"a refused connection spends an attempt", NoHealthyJobDead, "server refused", func(s *story) {
		s.charge(charge)
		s.Failures = []Failure{{Job: charge, Token: 1, At: at(1.9), Refused: true}}
	}},
	{"renewals stop when the pool is starved", LeasesKept, "run out", func(s *story) { s.starve(17, 21) }},
	{"renewals stop later on", LeasesKept, "run out", func(s *story) { s.starve(15.5, 19.5) }},

	{"a fault is given up", FaultsStruck, "given up", func(s *story) { s.Abandoned = []string{"SIGKILL"} }},
	{"a fault never strikes", FaultsStruck, "SIGSTOP", func(s *story) { s.Struck["SIGSTOP"] = 0 }},
}

func TestEveryPlantedViolationIsCaught(t *testing.T) {
	t.Parallel()
	plants := slices.Concat(plants, featurePlants())
	for _, p := range plants {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			s := sound()
			p.plant(s)
			got := Check(&s.Evidence).Violations
			if !strings.Contains(strings.Join(got[p.rule], "\n"), p.says) {
				t.Errorf("want %q to be broken with %q; got %q", p.rule, p.says, got)
			}
			// The summary prints only the rules in All.
			for rule := range maps.Keys(got) {
				if !slices.Contains(All, rule) {
					t.Errorf("%q is not in All", rule)
				}
			}
		})
	}
	for _, rule := range All {
		if !slices.ContainsFunc(plants, func(p plant) bool { return p.rule == rule }) {
			t.Errorf("nothing is planted for %q", rule)
		}
	}
}

func TestWhatThePromisesAllowPasses(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*story){
		"a sound run": func(*story) {},
		"a job that dies of a crash that no other shared": func(s *story) { s.dieInCrash() },
		"a late takeover during an outage": func(s *story) {
			s.lateTakeover()
			s.Beats[0] = slices.Delete(s.Beats[0], 11, 19)
		},
		"a late takeover on a slow machine": func(s *story) {
			s.lateTakeover()
			s.Beats = [][]time.Time{{at(11), at(13), at(15), at(17), at(19)}, {at(12), at(14), at(16), at(18)}}
		},
		"a lease that outlasts a starved pool":    func(s *story) { s.starve(10, 14) },
		"a lease nearly over before a starvation": func(s *story) { s.starve(18, 22) },
		"a starved lease lost with a failover":    func(s *story) { s.starve(17, 21); s.Losses = []Span{{at(16), at(18)}} },
		"a starved lease lost in an outage": func(s *story) {
			starved := s.starve(17, 21)
			starved.Beats = slices.Delete(starved.Beats, 2, 6)
		},
		"a frozen worker's send arriving last": func(s *story) {
			s.Sends[0].Arrived = at(10)
			s.Sends[0], s.Sends[1] = s.Sends[1], s.Sends[0]
		},
		"a fresh try after a refusal": func(s *story) {
			s.Sends[0].Receipt, s.Sends[0].Refused, s.Intents[1].Was, s.Sends[1].InDoubt = 0, true, "not_applied", false
		},
		"a batch whose commit was never answered": func(s *story) { s.Batches = append(s.Batches, Batch{ID: 2, Orders: 3}) },
		"a second order for one transfer": func(s *story) {
			s.order(spare, Transfer, "", 0)
			again := &s.Orders[len(s.Orders)-1]
			again.Ref, again.Payee, again.Amount = transfer, 1, 30
			s.lease(spare, 1, 23, 24, "completed")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sound()
			change(s)
			if got := Check(&s.Evidence).Violations; len(got) > 0 {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestLostCommitsAreCountedAndExcused(t *testing.T) {
	t.Parallel()
	s := sound()
	s.Losses = []Span{{at(4), at(6)}}
	s.lostMail("m2")
	s.Batches = append(s.Batches, Batch{ID: 2, Orders: 3, Acknowledged: true, Span: Span{at(4.5), at(5)}})
	got := Check(&s.Evidence)
	if len(got.Violations) > 0 || got.LostOrders != 3 || got.LostIntents != 1 || got.MailsRepeated != 1 {
		t.Errorf("got %+v; want no violation, 3 orders and 1 intent lost, and 1 mail repeated", got)
	}
}

func TestImportsNothingOfFencepost(t *testing.T) {
	t.Parallel()
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range pkg.Imports {
		if strings.Contains(path, "fencepost") {
			t.Errorf("the checker imports %s", path)
		}
	}
}
