package worker

import (
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

func (k Kind[T]) declaration() job.Declaration {
	l := k.Limits
	d := job.Declaration{
		Name: k.Name, Queue: k.Queue, MaxAttempts: k.MaxAttempts, Limited: l.limited(), Keyed: l.Key != nil,
		Concurrency: l.Concurrency, KeyConcurrency: l.KeyConcurrency, Ordered: l.Ordered, SkipDead: l.SkipDead,
	}
	if next := k.FollowUp; next != nil {
		d.FollowUp = job.FollowUp{Name: next.Name, Queue: next.Queue, MaxAttempts: next.MaxAttempts}
	}
	d.RateBucket, d.RateStep, d.RateBurst = l.Rate.bucket("rate", k.Name)
	d.KeyRateBucket, d.KeyRateStep, d.KeyRateBurst = l.KeyRate.bucket("key-rate", k.Name)
	for _, rate := range []Rate{l.Rate, l.KeyRate} {
		if rate.Limit > 0 && (d.Pace == 0 || rate.step() < d.Pace) {
			d.Pace = rate.step()
		}
	}
	return d
}

func (r Rate) bucket(family, kind string) (name, step string, burst int) {
	if r.Limit == 0 {
		return "", "", 0
	}
	name = family + " of " + kind
	if r.Name != "" {
		name = family + " named " + r.Name
	}
	return name, store.Interval(r.step()), max(r.Burst, 1)
}
