package effect

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strconv"
)

// JobScopePrefix starts the scope of ledger rows that belong to one job. Users'
// scopes may not start with it.
const JobScopePrefix = "fencepost.job:"

// RequestScopePrefix starts the scope of ledger rows that belong to one HTTP request.
const RequestScopePrefix = JobScopePrefix + "request:"

// JobScope is the scope of a job's own ledger rows.
func JobScope(jobID int64) string { return JobScopePrefix + strconv.FormatInt(jobID, 10) }

// JobKey derives the idempotency key of a call in a job's own scope. Jobs that
// were enqueued together share a seed, so the id goes in as well.
func JobKey(seed [16]byte, jobID int64, key string) string {
	return derive("job", string(seed[:]), strconv.FormatInt(jobID, 10), key)
}

// RequestKey derives the idempotency key of a call in a request's own scope. Nothing in it
// is random, so a provider recognises a retry even if a failover has lost the request's record.
func RequestKey(namespace, scope string, fingerprint []byte, key string) string {
	return derive("request", namespace, scope, string(fingerprint), key)
}

// ScopedKey derives the idempotency key of a call in a named scope.
func ScopedKey(namespace, scope, key string) string {
	return derive("scope", namespace, scope, key)
}

// NextKey derives the key that follows an operator's "it did not happen".
func NextKey(previous string) string {
	return derive("next", previous)
}

// derive must never change: providers remember what it returned.
func derive(parts ...string) string {
	var data []byte
	for _, part := range parts {
		data = append(binary.BigEndian.AppendUint32(data, uint32(len(part))), part...)
	}
	sum := sha256.Sum256(data)
	return "fp-" + hex.EncodeToString(sum[:20])
}
