package main

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"
)

// usage is a reading of the counters that explain a rate.
type usage struct {
	wal, commits int64
	cpu          time.Duration
	// backends has the CPU time of the database's sessions, if they run on this Linux machine.
	backends map[int]time.Duration
}

func (b *bed) usage(ctx context.Context) (usage, error) {
	var self syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &self); err != nil {
		return usage{}, err
	}
	u := usage{cpu: time.Duration(self.Utime.Nano() + self.Stime.Nano()), backends: map[int]time.Duration{}}
	var pids []int
	err := b.side.QueryRow(ctx, `SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint, txid_current(),
		ARRAY(SELECT pid FROM pg_stat_activity WHERE datname = current_database())`).Scan(&u.wal, &u.commits, &pids)
	for _, pid := range pids {
		var spent time.Duration
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid)); err == nil {
			_, _ = fmt.Sscan(string(stat), &spent)
		}
		u.backends[pid] = spent
	}
	return u, err
}

func (u usage) since(before usage, jobs int) string {
	n := float64(jobs)
	var server time.Duration
	for pid, spent := range u.backends {
		server += spent - before.backends[pid]
	}
	return fmt.Sprintf("per job: %.0f WAL bytes, %.3f writing transactions, %.1f µs of worker CPU, %.1f µs of backend CPU",
		float64(u.wal-before.wal)/n, float64(u.commits-before.commits)/n, float64((u.cpu-before.cpu).Microseconds())/n, float64(server.Microseconds())/n)
}
