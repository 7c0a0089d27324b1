package admin

import (
	"context"

	"github.com/fencepost-go/fencepost/internal/store"
)

// encryptionSample is how many of each table's newest rows checkEncryption reads.
const encryptionSample = 100

func checkEncryption(ctx context.Context, db DB) ([]Finding, error) {
	plain, err := read(ctx, db, func(q *store.Queries) ([]store.AdminPlainAfterEncryptedRow, error) {
		return q.AdminPlainAfterEncrypted(ctx, encryptionSample)
	})
	return collect(plain, func(p store.AdminPlainAfterEncryptedRow) Finding {
		return warning("Give the program that wrote them the keys: Keys.Configure for its pool, Keys.Context for database/sql, or FENCEPOST_KEYS for the command.",
			"%s %.140q were stored in plain text after encryption began: %d in the last hour", p.What, p.Name, p.Plain)
	}), err
}
