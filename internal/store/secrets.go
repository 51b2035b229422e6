package store

import (
	"context"
	"database/sql"
	"time"
)

// Secret is a tenant's header for one host. Its JSON is what `secret list --json` prints.
type Secret struct {
	Tenant string    `json:"tenant"`
	Name   string    `json:"name"`
	Host   string    `json:"host"`
	Header string    `json:"header"`
	Value  []byte    `json:"-"`
	SetAt  time.Time `json:"set_at"`
}

// HasKey reports whether UseKey has been given one.
func (s *Store) HasKey() bool { return s.aead != nil }

// SetSecret adds a secret, or replaces the tenant's of that name. It returns ErrKey in a store that has no key.
func (s *Store) SetSecret(ctx context.Context, secret Secret) error {
	if !s.HasKey() {
		return ErrKey
	}
	return s.change(ctx, nil, `INSERT INTO secrets (tenant, name, host, header, value, set_at, expires_at) VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (tenant, name) DO UPDATE SET host = excluded.host, header = excluded.header, value = excluded.value, set_at = excluded.set_at`,
		secret.Tenant, secret.Name, secret.Host, secret.Header, s.encrypt(secret.Value), time.Now().UnixMilli(), expiry(time.Time{}))
}

// Secret returns one of a tenant's, with its value.
func (s *Store) Secret(ctx context.Context, tenant, name string) (Secret, error) {
	return first(list(ctx, s, s.scanSecret, `SELECT tenant, name, host, header, value, set_at FROM secrets WHERE tenant = $1 AND name = $2`, tenant, name))
}

// Secrets lists those of all tenants, without their values.
func (s *Store) Secrets(ctx context.Context) ([]Secret, error) {
	return list(ctx, s, s.scanSecret, `SELECT tenant, name, host, header, NULL, set_at FROM secrets ORDER BY tenant, name`)
}

// DeleteSecret removes one.
func (s *Store) DeleteSecret(ctx context.Context, tenant, name string) error {
	return s.changeWith(ctx, urgent, ErrNotFound, `DELETE FROM secrets WHERE tenant = $1 AND name = $2`, tenant, name)
}

func (s *Store) scanSecret(rows *sql.Rows) (secret Secret, err error) {
	var set int64
	err = rows.Scan(&secret.Tenant, &secret.Name, &secret.Host, &secret.Header, s.decrypted(&secret.Value), &set)
	secret.SetAt = fromMillis(set)
	return secret, err
}
