package display

import "strconv"

// Writer names who wrote a ledger row. Outside a job, only an HTTP request has a fencing token.
func Writer(jobID, fencingToken int64) string {
	switch {
	case jobID != 0:
		return "job " + strconv.FormatInt(jobID, 10)
	case fencingToken != 0:
		return "an HTTP request"
	}
	return "a caller outside a job"
}
