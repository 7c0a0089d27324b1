package testdb

// RecordsInMemory implements report.InMemory: a worker's records are in a Logs as soon as they are logged.
func (recorder) RecordsInMemory() {}
