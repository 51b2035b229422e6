package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"sync"
	"time"
)

// TokenPrefix starts every token. E2B's clients refuse keys without it.
const TokenPrefix = "e2b_"

// RevocationDelay is the longest that a process goes on accepting a token
// after another process has revoked it.
const RevocationDelay = 250 * time.Millisecond

// Token is what a secret entitles its holder to. Its JSON is what `token list --json` prints.
type Token struct {
	ID   string `json:"id"`             // public; the start of Hash, in hex
	Hash []byte `json:"-"`              // SHA-256 of the secret, which is never stored
	Name string `json:"name,omitempty"` // the operator's note

	Tenant         string `json:"tenant"`
	Subject        string `json:"subject,omitempty"` // pins the subject, if set
	RequireSubject bool   `json:"require_subject"`
	Admin          bool   `json:"admin"`           // may list and end all of the tenant's sandboxes
	State          string `json:"state,omitempty"` // of the sandboxes that other protocols' clients make; empty for theirs
	// Allow narrows the server's rules for the way out, unless it is nil.
	Allow *[]string `json:"allow,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	RevokedAt time.Time `json:"revoked_at,omitzero"` // zero while it is valid
}

// CreateToken mints a token like t, with its own ID, Hash and times, and
// returns it with its secret.
func (s *Store) CreateToken(ctx context.Context, t Token) (token Token, secret string, err error) {
	var random [20]byte
	_, _ = rand.Read(random[:]) // never fails
	secret = TokenPrefix + hex.EncodeToString(random[:])
	t.Hash = hashSecret(secret)
	t.ID = TokenID(secret)
	t.CreatedAt, t.RevokedAt = fromMillis(time.Now().UnixMilli()), time.Time{}
	allow, _ := json.Marshal(t.Allow) // strings always encode
	err = s.change(ctx, ErrConflict, `INSERT INTO tokens (`+tokenColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 0, $10)`,
		t.ID, t.Hash, t.Name, t.Tenant, t.Subject, t.RequireSubject, t.Admin, t.State, millis(t.CreatedAt), string(allow))
	if err != nil {
		return Token{}, "", err
	}
	return t, secret, nil
}

// A secret has 160 random bits, so a slow hash would add nothing.
func hashSecret(secret string) []byte {
	hash := sha256.Sum256([]byte(secret))
	return hash[:]
}

// TokenID returns the id of the token with this secret.
func TokenID(secret string) string { return hex.EncodeToString(hashSecret(secret)[:8]) }

// Authenticate returns the valid token with this secret, or ErrNotFound.
func (s *Store) Authenticate(ctx context.Context, secret string) (Token, error) {
	hash := hashSecret(secret)
	return s.validToken(ctx, "hash "+string(hash), `SELECT `+tokenColumns+` FROM tokens WHERE hash = $1 AND revoked_at = 0`, hash)
}

// Token returns the valid token with this id, or ErrNotFound.
func (s *Store) Token(ctx context.Context, id string) (Token, error) {
	return s.validToken(ctx, "id "+id, `SELECT `+tokenColumns+` FROM tokens WHERE id = $1 AND revoked_at = 0`, id)
}

func (s *Store) validToken(ctx context.Context, cacheKey, query string, arg any) (Token, error) {
	asked := time.Now()
	if token, ok := s.tokens.get(cacheKey, asked); ok {
		return token, nil
	}
	token, err := first(list(ctx, s, scanToken, query, arg))
	if err == nil {
		s.tokens.put(cacheKey, token, asked)
	}
	return token, err
}

// Tokens lists all tokens, revoked ones too, oldest first.
func (s *Store) Tokens(ctx context.Context) ([]Token, error) {
	return list(ctx, s, scanToken, `SELECT `+tokenColumns+` FROM tokens ORDER BY created_at, id`)
}

// RevokeToken ends a token. It returns after RevocationDelay, when no process
// accepts the token any longer.
func (s *Store) RevokeToken(ctx context.Context, id string) error {
	err := s.writeUrgent(ctx, func(db session) error {
		return db.change(ErrNotFound,
			`UPDATE tokens SET revoked_at = CASE revoked_at WHEN 0 THEN $1 ELSE revoked_at END WHERE id = $2`, time.Now().UnixMilli(), id)
	})
	if err == nil {
		time.Sleep(RevocationDelay)
	}
	return err
}

const tokenColumns = `id, hash, name, tenant, subject, require_subject, admin, state, created_at, revoked_at, allow`

func scanToken(rows *sql.Rows) (t Token, err error) {
	var created, revoked int64
	var allow []byte
	err = rows.Scan(&t.ID, &t.Hash, &t.Name, &t.Tenant, &t.Subject, &t.RequireSubject, &t.Admin, &t.State, &created, &revoked, &allow)
	if err == nil {
		err = json.Unmarshal(allow, &t.Allow)
	}
	t.CreatedAt, t.RevokedAt = fromMillis(created), fromMillis(revoked)
	return t, err
}

// tokenCache holds valid tokens only, so strangers cannot fill it. All of it
// lapses RevocationDelay after its oldest entry was asked for.
type tokenCache struct {
	mutex  sync.RWMutex
	since  time.Time
	tokens map[string]Token
}

func (c *tokenCache) get(key string, now time.Time) (Token, bool) {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	token, ok := c.tokens[key]
	return token, ok && now.Sub(c.since) < RevocationDelay
}

func (c *tokenCache) put(key string, token Token, asked time.Time) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if asked.Sub(c.since) >= RevocationDelay {
		c.since, c.tokens = asked, map[string]Token{}
	}
	if !asked.Before(c.since) {
		c.tokens[key] = token
	}
}
