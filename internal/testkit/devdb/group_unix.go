//go:build unix

package devdb

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
)

// StartGroup starts n private servers from the programs in binDir. They have one password, so
// that they can connect to each other, as the nodes of a Citus cluster do.
func StartGroup(ctx context.Context, binDir string, n int, opts Options) ([]*Server, error) {
	dir, err := filepath.Abs(binDir)
	if err == nil {
		_, err = majorVersion(ctx, dir)
	}
	bin, password := binaries{dir: dir, origin: "installed in " + dir}, rand.Text()
	var servers []*Server
	for err == nil && len(servers) < n {
		var s *Server
		if s, err = startClusterWith(ctx, opts, bin, password); err == nil {
			servers = append(servers, s)
		}
	}
	if err != nil {
		for _, s := range servers {
			s.Stop()
		}
		return nil, fmt.Errorf("devdb: start PostgreSQL from %s: %w", binDir, err)
	}
	return servers, nil
}
