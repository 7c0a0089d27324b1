package check

import (
	"slices"
	"testing"
	"time"
)

// The jobs that addFeatures adds.
const (
	payment = iota + 101
	journey
	part0
	part1
	saga
	undo0
	undo1
	meter
	notice
	profile
)

func (s *story) write(ref int64, name string, job, token, value int64, when float64) {
	s.Steps = append(s.Steps, Step{Ref: ref, Name: name, Job: job, Token: token, PID: 1, Value: value, Committed: at(when)})
}

func (s *story) step(ref int64, name string) *Step {
	return &s.Steps[slices.IndexFunc(s.Steps, func(st Step) bool { return st.Ref == ref && st.Name == name })]
}

func (s *story) dropStep(name string) {
	s.Steps = slices.DeleteFunc(s.Steps, func(st Step) bool { return st.Name == name })
}

func (s *story) job(id int64) *Job {
	return &s.Jobs[slices.IndexFunc(s.Jobs, func(j Job) bool { return j.ID == id })]
}

// helper runs a job that has no order, and makes one step for the order ref.
func (s *story) helper(job int64, kind string, ref int64, name string, value int64, from float64) {
	s.Jobs = append(s.Jobs, Job{ID: job, Kind: kind, State: "completed"})
	s.lease(job, 1, from, from+1, "completed")
	s.write(ref, name, job, 1, value, from+0.5)
}

func (s *story) see(ref int64, name string, value int64, when float64) {
	s.Sightings = append(s.Sightings, Sighting{ref, name, value, Span{at(when), at(when + 0.1)}})
}

// charge makes a job's first lease end with an attempt spent on an error.
func (s *story) charge(job int64) {
	_, end := s.span(job, 1)
	end.Charged = true
}

// interrupt has an operator cancel a queued job, and retry it.
func (s *story) interrupt(job int64, when float64) {
	s.Transitions = append([]Transition{
		{Job: job, Was: "queued", State: "cancelled", At: at(when)}, {Job: job, Was: "cancelled", State: "queued", At: at(when + 0.1)},
	}, s.Transitions...)
}

// addFeatures adds work for the rules of P10 to P14, and breaks none.
func (s *story) addFeatures() {
	s.order(payment, Payment, "", 0)
	s.finish(payment, 1, 2, 3)
	s.write(payment, StepRequest, 0, 0, 10, 1)
	s.write(payment, StepPay, 0, 0, 11, 1.5)
	s.see(payment, StepRequest, 10, 2)
	s.see(payment, StepPay, 11, 2)

	s.order(journey, Journey, "", 0)
	s.lease(journey, 1, 1, 2, "queued")
	s.write(journey, StepStart, journey, 1, 1, 1.5)
	s.lease(journey, 2, 2.1, 4, "queued")
	s.write(journey, StepSlept, journey, 2, 2, 3)
	s.helper(part0, Part, journey, StepPart+"0", 20, 4)
	s.helper(part1, Part, journey, StepPart+"1", 300, 4)
	s.finish(journey, 3, 6, 7)
	s.see(journey, StepSignal, 20, 6)
	s.write(journey, StepSignal, journey, 3, 20, 6.5)
	s.write(journey, StepChildren, journey, 3, 320, 6.6)

	s.order(saga, Saga, Doomed, 0)
	s.job(saga).State = "dead"
	s.lease(saga, 1, 1, 2, "dead")
	s.write(saga, StepDo+"0", saga, 1, 40, 1.2)
	s.write(saga, StepDo+"1", saga, 1, 41, 1.4)
	s.helper(undo1, Undo, saga, StepUndo+"1", 41, 3)
	s.helper(undo0, Undo, saga, StepUndo+"0", 40, 5)

	s.order(meter, Meter, "", 0)
	s.lease(meter, 1, 1, 2, "queued")
	s.finish(meter, 2, 3, 4)

	// Its batch is run again, so it sends twice under one token.
	s.order(notice, Notice, "", 0)
	s.finish(notice, 1, 1, 4)
	s.send(Notice, notice, 1, 2, "n", "", 50)
	s.send(Notice, notice, 1, 3, "n", "unknown", 50)
	s.effect(notice).Receipt = 50

	s.order(profile, Profile, "", 0)
	s.job(profile).State = "cancelled"
	s.lease(profile, 1, 1, 3, "cancelled")
	s.write(profile, StepProfile, profile, 1, 60, 2)
	s.Erasures = []Erasure{{Ref: profile, Span: Span{at(1), at(4)}, Done: at(3.5)}}
}

func featurePlants() []plant {
	lossLater := []Span{{at(8), at(9)}}
	list := []plant{
		{"a job repeats a request's step", OneResult, "written twice", func(s *story) { s.write(payment, StepPay, payment, 1, 11, 2.5) }},
		{"a repeat gets another response", OneResult, "on record as 10", func(s *story) { s.see(payment, StepRequest, 9, 3); s.Losses = lossLater }},
		{"an answered request has no effect", OneResult, "not on record", func(s *story) { s.dropStep(StepPay) }},
		{"a request's key is never freed", OneResult, "never had", func(s *story) { s.Unanswered = []int64{payment} }},
		{"a step commits after a takeover", NoStaleWrite, "a step", func(s *story) { s.step(journey, StepStart).Committed = at(2.05) }},
		{"a step has no order", NothingInvented, "step start", func(s *story) { s.step(journey, StepStart).Ref = spare }},
		{"a child skips its step", NothingLost, "without its step", func(s *story) { s.dropStep(StepPart + "1") }},

		{"a wake-up is missed", WaitsKept, "never came", func(s *story) { s.job(journey).State = "queued" }},
		{"a sleep is cut short", WaitsKept, "slept for only", func(s *story) { s.step(journey, StepSlept).Committed = at(2.2) }},
		{"a replay has another outcome", WaitsKept, "on record as 20", func(s *story) { s.see(journey, StepSignal, 0, 3.5) }},
		{"a wait without a timeout times out", WaitsKept, "got the signal 0", func(s *story) { s.step(journey, StepSignal).Value = 0 }},
		{"a child is spawned twice", WaitsKept, "written twice", func(s *story) { s.helper(spare, Part, journey, StepPart+"1", 300, 4) }},
		{"a child is never spawned", WaitsKept, "lacks", func(s *story) { s.dropStep(StepPart + "1") }},
		{"a parent wakes early", WaitsKept, "from children", func(s *story) { s.step(journey, StepChildren).Value = 20; s.interrupt(part0, 3) }},
		{"a wait changes its outcome while a failover finds the job waiting", WaitsKept, "got the signal 7", func(s *story) {
			s.step(journey, StepSignal).Value, s.Losses, s.Cuts = 7, []Span{{at(4.5), at(6.5)}}, []time.Time{at(5)}
		}},
		{"a wait spends an attempt", WaitsKept, "only waited", func(s *story) { s.charge(journey) }},

		{"an undo is missing", UndoneOnce, "never ran", func(s *story) { s.dropStep(StepUndo + "1") }},
		{"the undos stop half way", UndoneOnce, "never ran", func(s *story) { s.dropStep(StepUndo + "0") }},
		{"an undo runs twice", UndoneOnce, "written twice", func(s *story) { s.helper(spare, Undo, saga, StepUndo+"0", 40, 7) }},
		{"a completed job is undone", UndoneOnce, "had not ended", func(s *story) { s.job(saga).State = "completed" }},
		{"a running job is undone", UndoneOnce, "had not ended", func(s *story) { _, end := s.span(saga, 1); end.At = at(4) }},
		{"an undo misses its step", UndoneOnce, "was told 0", func(s *story) { s.step(saga, StepUndo+"1").Value = 0 }},
		{"the undos swap", UndoneOnce, "oldest first", func(s *story) { s.step(saga, StepUndo+"1").Committed = at(6) }},
		{"an undone job is retried", UndoneOnce, "was retried", func(s *story) {
			s.Transitions = append(s.Transitions, Transition{Job: saga, Token: 1, Was: "dead", State: "queued", At: at(8)})
		}},

		{"a job pays for its batch", BatchesFair, "no error of its own", func(s *story) { s.charge(meter) }},
		{"a job pays for an error under a rewound token", BatchesFair, "no error of its own", func(s *story) {
			s.charge(meter)
			s.Failures = []Failure{{Job: meter, Token: 1, At: at(0.5)}}
		}},
		{"a notice gets its neighbour's receipt", NothingLost, "did not give", func(s *story) { s.effect(notice).Receipt = 7 }},

		{"an erased job writes", ErasedForGood, "wrote afterwards", func(s *story) { s.Erasures[0].Done = at(1.5) }},
		{"an erased step runs again", ErasedForGood, "ran its step", func(s *story) { s.Erasures[0].Ran, s.Losses = true, lossLater }},
		{"an erased request runs again", ErasedForGood, "gave its data", func(s *story) { s.Erasures[0].Revealed = true }},
		{"erased data remains", ErasedForGood, "jobs still holds", func(s *story) { s.Remains = []Remnant{{profile, "jobs"}} }},
		{"a profile is dropped", ErasedForGood, "nobody erased", func(s *story) { s.Erasures = nil }},

		{"the secret is stored in plain", NothingPlain, "fencepost.signals", func(s *story) { s.Plain = append(s.Plain, "fencepost.signals") }},
		{"the search is blind", NothingPlain, "missed", func(s *story) { s.Plain = s.Plain[:1] }},
	}
	for i, p := range list {
		list[i].plant = func(s *story) { s.addFeatures(); p.plant(s) }
	}
	return list
}

func TestWhatP10ToP14AllowPasses(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*story){
		"a sound run": func(*story) {},
		"a wait that times out": func(s *story) {
			s.Orders[slices.IndexFunc(s.Orders, func(o Order) bool { return o.Job == journey })].Key = Impatient
			s.step(journey, StepSignal).Value, s.Sightings = 0, nil
		},
		"no result from a cancelled child": func(s *story) { s.step(journey, StepChildren).Value = 20; s.interrupt(part1, 3) },
		"a saga retried before any undo":   func(s *story) { s.interrupt(saga, 0.5) },
		"an undo whose step never happened": func(s *story) {
			s.dropStep(StepDo + "1")
			s.step(saga, StepUndo+"1").Value = 0
		},
		"a cancelled undo that is overtaken": func(s *story) {
			s.interrupt(undo1, 2.5)
			claimed, end := s.span(undo1, 1)
			claimed.At, end.At, end.Expires, s.step(saga, StepUndo+"1").Committed = at(7), at(8), at(9), at(7.5)
		},
		"a job in a batch charged for its own error": func(s *story) {
			s.charge(meter)
			s.Failures = []Failure{{Job: meter, Token: 1, At: at(1.5)}}
		},
		"a lost signal that a surviving lease has stored": func(s *story) {
			s.step(journey, StepSignal).Value, s.Cuts = 7, []time.Time{at(6.2)}
		},
		"a lost undo of a surviving lease": func(s *story) {
			s.dropStep(StepUndo + "0")
			s.Jobs, s.Cuts = slices.DeleteFunc(s.Jobs, func(j Job) bool { return j.ID == undo0 }), []time.Time{at(1.1)}
		},
		"a job in a batch charged for a lost effect": func(s *story) { s.charge(meter); s.Cuts = []time.Time{at(1.5)} },
		"an erasure before the step":                 func(s *story) { s.dropStep(StepProfile); s.Erasures[0].Ran = true },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sound()
			s.addFeatures()
			change(s)
			if got := Check(&s.Evidence).Violations; len(got) > 0 {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestLostAnswersAndErasuresAreCountedAndExcused(t *testing.T) {
	t.Parallel()
	s := sound()
	s.addFeatures()
	s.Losses, s.Remains = []Span{{at(0.4), at(1.2)}}, []Remnant{{profile, "jobs"}}
	s.see(payment, StepPay, 9, 0.5)
	got := Check(&s.Evidence)
	if len(got.Violations) > 0 || got.LostSightings != 1 || got.LostErasures != 1 {
		t.Errorf("got %+v; want no violation, and 1 answer and 1 erasure lost", got)
	}
}

func TestOnlyAnErasureThatSpansALossExcusesADeathOfAnErasedResult(t *testing.T) {
	t.Parallel()
	during, later := Span{at(0.4), at(1.2)}, Span{at(5), at(6)}
	for name, c := range map[string]struct {
		erased          bool
		loss            Span
		excused, broken int
	}{
		"an erased result, and a loss during the erasure": {true, during, 1, 0},
		"another error":   {false, during, 0, 1},
		"a loss later on": {true, later, 0, 1},
	} {
		s := sound()
		s.addFeatures()
		_, end := s.span(profile, 1)
		end.State, end.Spent = "dead", false
		s.Losses, s.Failures = []Span{c.loss}, []Failure{{Job: profile, Token: 1, At: at(2.9), Erased: c.erased}}
		if got := Check(&s.Evidence); got.DeathsByErasure != c.excused || len(got.Violations[NothingLost]) != c.broken {
			t.Errorf("%s: got %d deaths excused and %q; want %d, and %d violations", name, got.DeathsByErasure, got.Violations, c.excused, c.broken)
		}
	}
}
