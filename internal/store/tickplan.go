package store

import (
	"encoding/json"
	"time"
)

// TickPlan is the argument of [Queries.FireRuntimeSchedules], by the schedules' names.
type TickPlan map[string]plannedTicks

type plannedTicks struct {
	NextAt    time.Time   `json:"next_at"`
	Spec      string      `json:"spec"`
	Zone      string      `json:"zone"`
	Ticks     []time.Time `json:"ticks,omitempty"`
	Following time.Time   `json:"following"`
}

// Add plans a job for each of the ticks, and the move to the following one.
func (p TickPlan) Add(read DueRuntimeSchedulesRow, ticks []time.Time, following time.Time) {
	planned := plannedTicks{NextAt: read.NextAt.UTC(), Spec: read.Spec, Zone: read.Zone, Following: following.UTC()}
	for _, tick := range ticks {
		planned.Ticks = append(planned.Ticks, tick.UTC())
	}
	p[read.Name] = planned
}

// Encode returns the plan as the query takes it.
func (p TickPlan) Encode() (string, error) {
	data, err := json.Marshal(p)
	return string(data), err
}
