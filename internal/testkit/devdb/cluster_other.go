//go:build !unix

package devdb

import (
	"context"
	"errors"
	"os/exec"
)

var errNoCluster = errors.New("running the server's programs directly needs a Unix system")

func startCluster(context.Context, Options, binaries) (*Server, error) { return nil, errNoCluster }

func detach(*exec.Cmd) {}
