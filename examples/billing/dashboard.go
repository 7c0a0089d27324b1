package main

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/fencepost-go/fencepost/dashboard"
)

const trickleEvery = 500 * time.Millisecond

// exhibit serves the dashboard on loopback and issues more invoices, until ctx
// ends. The script leaves the first of them in doubt, and no operator is played.
func (d *demo) exhibit(ctx context.Context) error {
	handler, err := dashboard.New(d.pool, dashboard.Config{Authorize: dashboard.Loopback()})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	defer func() { _ = server.Close() }()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()

	d.say("the dashboard is at http://%s/ until Ctrl-C", listener.Addr())
	d.say("more invoices trickle in; %s will be in doubt, for you to resolve (it did not happen)", sampleInvoice(invoiceCount+1).ID)
	for n := invoiceCount + 1; ; n++ {
		if err := issue(ctx, d.pool, sampleInvoice(n)); err != nil {
			return err
		}
		select {
		case <-time.After(trickleEvery):
		case err := <-failed:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
