package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/gorm"
)

// point is a place in a request at which a server can be made to wait for its fault.
type point string

const (
	inDebit     point = "after writing the debit, before its commit"
	afterPayout point = "after the provider paid, before the ledger heard of it"
	inReceipt   point = "after writing the receipt, before its commit"
	inCredit    point = "after writing the credit, before its commit"
	beforeAck   point = "after the credit's commit, before its answer"
)

// afterInsert has the point that follows an insert into each table.
var afterInsert = map[string]point{"refunds": inDebit, "receipts": inReceipt, "deposits": inCredit}

// settings are those of a server process.
type settings struct {
	DatabaseURL, ProviderURL, WebhookSecret string
	Accounts                                map[string]string
	HaltAt                                  point
}

// serve is a server process. It prints its URL, and a second line if it reaches HaltAt.
// There it waits for POST /go-on. The hooks wrap the application, which knows nothing of them.
func serve(ctx context.Context, cfg settings) error {
	goOn := make(chan struct{})
	reach := func(p point) {
		if p != "" && p == cfg.HaltAt {
			fmt.Println(p)
			<-goOn
		}
	}
	pool, err := pgxpool.New(ctx, cfg.DatabaseURL)
	if err != nil {
		return err
	}
	db, sqlDB, err := openGORM(pool)
	if err != nil {
		return err
	}
	err = db.Callback().Create().After("gorm:create").Register("halt", func(tx *gorm.DB) {
		if tx.Error == nil {
			reach(afterInsert[tx.Statement.Table])
		}
	})
	if err != nil {
		return err
	}
	s := &server{
		pool: pool, db: db, sqlDB: sqlDB, accounts: cfg.Accounts, webhookSecret: cfg.WebhookSecret,
		provider: providerClient{cfg.ProviderURL, &http.Client{Transport: haltingTransport(reach)}},
	}
	mux, err := s.routes()
	if err != nil {
		return err
	}
	release := sync.OnceFunc(func() { close(goOn) })
	mux.HandleFunc("POST /go-on", func(http.ResponseWriter, *http.Request) { release() })

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println("http://" + listener.Addr().String())
	halting := func(w http.ResponseWriter, r *http.Request) { mux.ServeHTTP(haltingWriter{w, reach}, r) }
	return (&http.Server{Handler: http.HandlerFunc(halting), ReadHeaderTimeout: time.Minute}).Serve(listener)
}

type haltingTransport func(point)

func (reach haltingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(r)
	if err == nil {
		reach(afterPayout)
	}
	return resp, err
}

type haltingWriter struct {
	http.ResponseWriter
	reach func(point)
}

func (w haltingWriter) WriteHeader(status int) {
	if status == http.StatusNoContent {
		w.reach(beforeAck)
	}
	w.ResponseWriter.WriteHeader(status)
}
