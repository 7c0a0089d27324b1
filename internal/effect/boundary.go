package effect

// Boundary is a point at which a crash or a takeover makes a difference.
type Boundary struct {
	Point Point
	// Scope is empty for the job's own, and both are empty at HandlerReturned.
	Scope, Key string
}

// Point names a kind of boundary.
type Point string

// The points, in the order in which a call passes them. Only OnceBeforeCommit
// lies inside a transaction.
const (
	OnceBefore           Point = "before Once"
	OnceBeforeCommit     Point = "inside Once, before its commit"
	OnceAfter            Point = "after Once"
	ExternalBefore       Point = "before External"
	ExternalBeforeCall   Point = "inside External, before the call"
	ExternalBeforeResult Point = "inside External, after the call"
	ExternalAfter        Point = "after External"
	WaitBefore           Point = "before a wait"
	WaitAfter            Point = "after a look at a wait"
	HandlerReturned      Point = "after the handler, before completion"
)
