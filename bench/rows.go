package main

import (
	"context"
	"fmt"
	"os"
	"slices"
)

// row is one kind of work. It may yield several results.
type row struct {
	name    string
	measure func(context.Context, *lab) ([]result, error)
}

var rows = []row{
	{"noop-2000", throughput("No-op jobs, 2,000 at once", 200_000, work{concurrency: 2000})},
	{"noop-18", throughput("No-op jobs, 18 at once", 60_000, work{concurrency: poolSize - 2})},
	{"noop-kinds", manyKinds},
	{"once", throughput("One transactional insert per job, 200 at once", 20_000, work{concurrency: 200, effect: true})},
	{"batch", batchedEffects},
	{"ledger", ledgerCalls},
	{"bulk", bulkEnqueue},
	{"latency", latency},
	{"snapshot", oldSnapshot},
	{"notify", singleEnqueues},
	{"stored", storedJobs},
	{"processes", processes},
	{"memory", memory},
	{"idle", idle},
	{"limits-backlog", limitsBacklog},
	{"limits-keys", limitsKeys},
	{"limits-unlimited", limitsUnlimited},
	{"workflow-steps", workflowSteps},
	{"workflow-signal", workflowSignal},
	{"workflow-children", workflowChildren},
	{"workflow-sleepers", workflowSleepers},
	{"workflow-resume", workflowResume},
}

// result compares figures of one unit. The first is the one under test.
type result struct {
	title, unit string
	figures     []figure
	// peers is true if the figures are those of the products.
	peers bool
}

// figure holds one value from each run.
type figure struct {
	label  string
	values []float64
}

func (f figure) median() float64 { return quantile(f.values, 0.5) }

func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[min(int(q*float64(len(sorted))), len(sorted)-1)]
}

// contender is one side of a comparison.
type contender struct {
	label string
	run   func() (float64, error)
}

// compare runs the contenders in turn, so that a slow spell of the machine hits all alike.
func (l *lab) compare(title, unit string, contenders ...contender) (result, error) {
	r := result{title: title, unit: unit, figures: make([]figure, len(contenders))}
	for range l.runs {
		for i, c := range contenders {
			value, err := c.run()
			if err != nil {
				return r, fmt.Errorf("%s: %w", c.label, err)
			}
			fmt.Fprintf(os.Stderr, "  %s: %s %s\n", c.label, number(value), unit)
			r.figures[i] = figure{c.label, append(r.figures[i].values, value)}
		}
	}
	return r, nil
}

func (l *lab) products() []product {
	if !l.peers {
		return []product{fencepost}
	}
	return []product{fencepost, riverProduct, dbosProduct}
}

// jobsFor is how many jobs a product gets. DBOS gets fewer, to save time.
func (l *lab) jobsFor(p product, n int) int {
	if p.name == dbosProduct.name {
		n = max(n/10, 5000)
	}
	return l.scaled(n)
}
