package store

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
)

// ErrKey is the error for a value that the store's key, if it has one, cannot decrypt.
var ErrKey = errors.New("the database was encrypted with another key")

// encryptedPrefix starts an encrypted value. One that an older release wrote is JSON.
const encryptedPrefix = "\x00aes1"

// A secretColumn may hold what callers keep secret, such as a sandbox's env.
type secretColumn struct{ table, name, key string }

var secretColumns = []secretColumn{
	{"sandboxes", "spec", "id"},
	{"snapshots", "facts", "id"},
	{"records", "value", "kind, tenant, subject, name"},
	{"secrets", "value", "tenant, name"},
}

func (c secretColumn) isEncrypted() string {
	return fmt.Sprintf("substr(%s, 1, %d) = $1", c.name, len(encryptedPrefix))
}

// UseKey has the store encrypt its secret columns with an AES key. Call it before any
// other use of them. It returns ErrKey if they have another key; with nil it only asks
// whether they have any.
func (s *Store) UseKey(ctx context.Context, key []byte) error {
	if key != nil {
		block, err := aes.NewCipher(key)
		if err == nil {
			s.aead, err = cipher.NewGCMWithRandomNonce(block)
		}
		if err == nil {
			s.signingKey, err = hkdf.Key(sha256.New, key, nil, "sealbox claims 1", sha256.Size)
		}
		if err != nil {
			return err
		}
	}
	for _, c := range secretColumns {
		var value []byte
		err := s.row(ctx, `SELECT `+c.name+` FROM `+c.table+` WHERE `+c.isEncrypted()+` AND expires_at > $2 LIMIT 1`,
			[]any{[]byte(encryptedPrefix), millis(time.Now())}, s.decrypted(&value))
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

// Sign returns an HMAC under a key that is derived from the database's, and so is the same for all replicas.
func (s *Store) Sign(claim string) []byte {
	if s.signingKey == nil {
		panic("store: Sign before UseKey") // anybody could forge it
	}
	mac := hmac.New(sha256.New, s.signingKey)
	mac.Write([]byte(claim))
	return mac.Sum(nil)
}

func (s *Store) encrypt(value []byte) []byte {
	if s.aead == nil {
		return value
	}
	return s.aead.Seal([]byte(encryptedPrefix), nil, value, nil)
}

// decrypted is where to scan a secret column.
func (s *Store) decrypted(into *[]byte) sql.Scanner { return decrypter{s.aead, into} }

type decrypter struct {
	aead cipher.AEAD
	into *[]byte
}

func (d decrypter) Scan(column any) (err error) {
	stored, _ := column.([]byte)
	sealed, encrypted := bytes.CutPrefix(stored, []byte(encryptedPrefix))
	switch {
	case !encrypted:
		*d.into = bytes.Clone(stored)
		return nil
	case d.aead == nil:
		return ErrKey
	}
	if *d.into, err = d.aead.Open(nil, nil, sealed, nil); err != nil {
		return ErrKey
	}
	return nil
}

// Upgrade encrypts what an older release left in the clear, and then has the database
// rewritten, so that no copy stays in its free pages. It follows UseKey, and calls
// begin if there is work. What is cut short is finished by the next call.
func (s *Store) Upgrade(ctx context.Context, begin func()) error {
	var tables []string
	for _, c := range secretColumns {
		if err := s.encryptColumn(ctx, c); err != nil {
			return err
		}
		tables = append(tables, c.table)
	}
	var due int
	if err := s.row(ctx, `SELECT count(*) FROM rewrite_due`, nil, &due); err != nil || due == 0 {
		return err
	}
	if _, err := first(list(ctx, s, scanReceipt, selectReceipts+`TRUE LIMIT 1`)); err == nil {
		begin()
	}
	if err := s.dialect.Rewrite(ctx, s.db, tables); err != nil {
		return s.explain(ctx, err)
	}
	return s.change(ctx, nil, `DELETE FROM rewrite_due`)
}

func (s *Store) encryptColumn(ctx context.Context, c secretColumn) error {
	keys := strings.Split(c.key, ", ")
	update := `UPDATE ` + c.table + ` SET ` + c.name + ` = $1 WHERE ` + c.name + ` = $2`
	for i, key := range keys {
		update += fmt.Sprintf(" AND %s = $%d", key, i+3)
	}
	// A row is read as the arguments of its update.
	scan := func(rows *sql.Rows) ([]any, error) {
		var value []byte
		names, columns := make([]string, len(keys)), []any{&value}
		for i := range names {
			columns = append(columns, &names[i])
		}
		err := rows.Scan(columns...)
		args := []any{s.encrypt(value), value}
		for _, name := range names {
			args = append(args, name)
		}
		return args, err
	}
	query := `SELECT ` + c.name + `, ` + c.key + ` FROM ` + c.table + ` WHERE length(` + c.name + `) > 0 AND NOT ` + c.isEncrypted() + ` LIMIT $2`
	for {
		batch, err := list(ctx, s, scan, query, []byte(encryptedPrefix), pruneBatch)
		if err != nil || len(batch) == 0 {
			return err
		}
		err = s.write(ctx, func(db session) error {
			_, err := db.exec(`INSERT INTO rewrite_due VALUES (TRUE)`)
			for i := 0; err == nil && i < len(batch); i++ {
				_, err = db.exec(update, batch[i]...)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
}
