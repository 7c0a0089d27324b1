package display

import (
	"strconv"
	"strings"
	"time"
)

// Revision writes when a call last changed as a word, which survives a shell and a spreadsheet. parse.Revision reads it.
func Revision(updatedAt time.Time) string {
	return "rev-" + strconv.FormatInt(updatedAt.UnixMicro(), 36)
}

// Actor names who took an action.
func Actor(operator, role string) string {
	if operator == "" {
		return "the database role " + role
	}
	return operator
}

// Words writes a name such as did_not_happen with spaces.
func Words[S ~string](name S) string { return strings.ReplaceAll(string(name), "_", " ") }

// Outlook words an admin.Outlook.
func Outlook[S ~string](outlook S, waitingJobs int) string {
	return map[S]string{
		"needs_answer":  Web.Count(int64(waitingJobs), "job waits", "jobs wait") + " for your answer",
		"may_resend":    "its job may send it again",
		"job_cancelled": "its job was cancelled",
		"job_ended":     "its job has ended",
		"caller":        "waits for its caller to try again",
	}[outlook]
}
