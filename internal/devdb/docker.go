package devdb

import (
	"context"
	"errors"
)

func startDocker(context.Context, Options) (*Server, error) {
	return nil, errors.New("not available in this build")
}
