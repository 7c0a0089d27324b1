package crypt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// maxDataKeys bounds the cache. Each start of a process that writes adds one data key.
	maxDataKeys   = 10_000
	unwrapTimeout = 10 * time.Second
	// A refusal is remembered for this long, so that a backlog does not call a KMS for each job.
	refusalTime = time.Second
)

// dataKeys unwraps the data keys of other processes, each once.
type dataKeys struct {
	rings []Keyring

	mu    sync.Mutex
	known map[string]*unwrapping
}

// unwrapping is one call of the keyrings. Its other fields may be read once done is closed.
type unwrapping struct {
	done    chan struct{}
	dataKey []byte
	err     error
	ended   time.Time
}

func (u *unwrapping) outdated() bool {
	select {
	case <-u.done:
		return u.err != nil && time.Since(u.ended) > refusalTime
	default:
		return false
	}
}

func (d *dataKeys) unwrap(ctx context.Context, wrapped []byte) ([]byte, error) {
	d.mu.Lock()
	u := d.known[string(wrapped)]
	first := u == nil || u.outdated()
	if first {
		if d.known == nil || len(d.known) >= maxDataKeys {
			d.known = map[string]*unwrapping{}
		}
		u = &unwrapping{done: make(chan struct{}), err: errors.New("the keyring panicked")}
		d.known[string(wrapped)] = u
	}
	d.mu.Unlock()

	if first {
		defer func() {
			u.ended = time.Now()
			close(u.done)
		}()
		u.dataKey, u.err = d.ask(ctx, wrapped)
		return u.dataKey, u.err
	}
	select {
	case <-u.done:
	default:
		select {
		case <-u.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return u.dataKey, u.err
}

// ask tries each keyring in turn.
func (d *dataKeys) ask(ctx context.Context, wrapped []byte) (_ []byte, refusals error) {
	ctx, cancel := context.WithTimeout(ctx, unwrapTimeout)
	defer cancel()
	for _, ring := range d.rings {
		dataKey, err := ring.Unwrap(ctx, slices.Clone(wrapped))
		if err == nil && len(dataKey) != keySize {
			err = fmt.Errorf("the keyring's Unwrap returned %d bytes, not %d", len(dataKey), keySize)
		}
		if err == nil {
			return slices.Clone(dataKey), nil
		}
		refusals = errors.Join(refusals, err)
	}
	return nil, refusals
}
