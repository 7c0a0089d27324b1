package devdb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

const readyTimeout = 2 * time.Minute

// freePort picks a port below the range that systems hand to outgoing connections, one of which
// could otherwise take it while the server is down for a restart.
func freePort() (port int, err error) {
	for range 100 {
		port = 15000 + rand.IntN(15000)
		var l net.Listener
		if l, err = net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port))); err == nil {
			return port, l.Close()
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}

func settingArgs(settings map[string]string) []string {
	var args []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		args = append(args, "-c", name+"="+settings[name])
	}
	return args
}

// awaitReady connects as soon as bound allows, and returns the server's version.
func awaitReady(ctx context.Context, url string, bound func() bool, exited <-chan struct{}) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	var last error
	for {
		if bound() {
			conn, err := connect(ctx, url, "devdb")
			if err == nil {
				v := version(conn)
				disconnect(conn)
				return v, nil
			}
			last = err
		}
		select {
		case <-exited:
			return "", errors.New("the server exited while starting")
		case <-ctx.Done():
			return "", fmt.Errorf("wait for the server: %w", errors.Join(ctx.Err(), last))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// tail returns the end of a program's output, for an error message.
func tail(output []byte) string {
	return strings.TrimSpace(string(output[max(0, len(output)-2000):]))
}
