package main

func init() { topics = append(topics, workflowKeyGuards) }

// workflowKeyGuards has what keeps a parent from waiting for a child that waits for it,
// and what keeps triggers firing while a statement commits by itself.
func workflowKeyGuards() []guard {
	refused := inWorkflow("TestAChildThatCouldNeverStartIsRefused")
	return []guard{
		{"workflow keys: a child behind its ordered parent", refused, function("add_children").replace("c.limit_key = ahead.ordered_key", "false")},
		{"workflow keys: a child behind its debounced parent", refused, function("add_children").replace("c.unique_key = ahead.debounce_key", "false")},
		{"workflow keys: a turn for a job woken at commit", inWorkflow("TestAWaitingJobKeepsItsPlaceInAnOrderedKey"),
			function("is_local_write").replace("pg_trigger_depth() > 0", "false")},
		{"workflow keys: an ending at commit", inWorkflow("TestP12APreparedStatementThatCommitsByItselfEndsEveryDescendant"),
			function("is_local_write").replace("pg_trigger_depth() > 0", "false")},
	}
}
