package receipt

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var errCurve = errors.New("the key is not an ECDSA P-256 key")

// A Key is a public key that a verifier trusts.
type Key struct {
	public *ecdsa.PublicKey
	spki   []byte
	id     string
}

func newKey(public any) (Key, error) {
	key, ok := public.(*ecdsa.PublicKey)
	if !ok || key.Curve != elliptic.P256() {
		return Key{}, errCurve
	}
	spki, err := x509.MarshalPKIXPublicKey(key)
	return Key{key, spki, Digest(spki)}, err
}

// ID returns the digest of the key's SubjectPublicKeyInfo.
func (k Key) ID() string { return k.id }

// PEM returns the key as ParseKeys and openssl read it.
func (k Key) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: k.spki}))
}

// ParseKeys reads one or more PEM public keys. Text around them is ignored,
// and so are the indentation and line endings, escaped ones too, that copying
// gives them.
func ParseKeys(text []byte) ([]Key, error) {
	if strings.Contains(string(text), "PRIVATE KEY-----") {
		return nil, errors.New("this is a private key, and verifying takes the public one")
	}
	blocks := regexp.MustCompile(`-----BEGIN PUBLIC KEY-----([^-]*)-----END PUBLIC KEY-----`).FindAllSubmatch(text, -1)
	if len(blocks) == 0 {
		return nil, errors.New("no PEM public key found")
	}
	if len(blocks) != strings.Count(string(text), "-----BEGIN") {
		return nil, errors.New("a PEM block is cut short, or is not a public key")
	}
	keys := make([]Key, len(blocks))
	for i, block := range blocks {
		lines := strings.NewReplacer(`\n`, " ", `\r`, " ").Replace(string(block[1]))
		spki, ok := decodeBase64(strings.Join(strings.Fields(lines), ""))
		if !ok {
			return nil, errors.New("the public key is damaged: bad base64")
		}
		public, err := x509.ParsePKIXPublicKey(spki)
		if err != nil {
			return nil, fmt.Errorf("the public key is damaged: %w", err)
		}
		if keys[i], err = newKey(public); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// A Signer holds a private key. It is safe for concurrent use.
type Signer struct {
	private *ecdsa.PrivateKey
	key     Key
}

// NewSigner returns a Signer for a P-256 key.
func NewSigner(private *ecdsa.PrivateKey) (*Signer, error) {
	key, err := newKey(&private.PublicKey)
	if err != nil {
		return nil, err
	}
	return &Signer{private, key}, nil
}

// Key returns the key that verifies what s signs.
func (s *Signer) Key() Key { return s.key }
