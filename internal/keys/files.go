package keys

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/internal/durable"
	"github.com/sealbox-dev/sealbox/internal/usertext"
	"github.com/sealbox-dev/sealbox/receipt"
)

// The date is a line above the PEM block, where copying keeps it and openssl skips it.
const createdLabel = "Created: "

type entry struct {
	path    string
	number  int // 0 for a file with another name
	created time.Time
	key     receipt.Key
	signer  *receipt.Signer // nil once retired
}

func fileName(dir string, number int) string {
	return filepath.Join(dir, fmt.Sprintf("key-%d.pem", number))
}

func readFolder(dir string) ([]entry, error) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the keys: %w", err)
	}
	var entries []entry
	for _, file := range files {
		if name := file.Name(); strings.HasSuffix(name, ".pem") && name[0] != '.' {
			e, err := readEntry(filepath.Join(dir, name))
			if err != nil {
				return nil, fmt.Errorf("cannot read the key %s: %w", e.path, err)
			}
			entries = append(entries, e)
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%w in %s", ErrNone, dir)
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.rank(), b.rank()) })
	if _, err := os.Stat(fileName(dir, newest(entries).number+1)); err == nil {
		return readFolder(dir) // rotated meanwhile: what was read may be retired
	}
	return entries, nil
}

// rank orders by number, and puts a private key after public ones.
func (e entry) rank() int {
	if e.signer != nil {
		return 2*e.number + 1
	}
	return 2 * e.number
}

func readEntry(path string) (entry, error) {
	e := entry{path: path}
	_, _ = fmt.Sscanf(filepath.Base(path), "key-%d.pem", &e.number) // other names stay 0
	text, err := os.ReadFile(path)
	if err != nil {
		return e, err
	}
	text = usertext.Decode(text)
	first, _, _ := strings.Cut(string(text), "\n")
	if e.created, err = time.Parse(createdLabel+time.RFC3339, strings.TrimSpace(first)); err != nil {
		info, err := os.Stat(path)
		if err != nil {
			return e, err
		}
		e.created = info.ModTime().UTC().Truncate(time.Second)
	}
	if bytes.Contains(text, []byte("PRIVATE KEY-----")) {
		if e.signer, err = parsePrivate(text); err == nil {
			e.key = e.signer.Key()
		}
		return e, err
	}
	public, err := receipt.ParseKeys(text)
	if err != nil {
		return e, err
	}
	if len(public) > 1 {
		return e, errors.New("it holds several keys; give each a file of its own")
	}
	e.key = public[0]
	return e, nil
}

func parsePrivate(text []byte) (*receipt.Signer, error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if private, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
			return receipt.NewSigner(private)
		}
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if private, ok := parsed.(*ecdsa.PrivateKey); ok {
			return receipt.NewSigner(private)
		}
	}
	return nil, errors.New("it is not an unencrypted ECDSA P-256 key")
}

// Generate returns the content of a new private key's file.
func Generate() ([]byte, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	return dated(time.Now(), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))), nil
}

func dated(created time.Time, block string) []byte {
	return []byte(createdLabel + created.UTC().Format(time.RFC3339) + "\n" + block)
}

// create makes a key's file appear whole, or fails with fs.ErrExist.
func create(dir string, number int) error {
	content, err := Generate()
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return publish(fileName(dir, number), content, os.Link)
}

func (e entry) retire() error {
	if err := publish(e.path, dated(e.created, e.key.PEM()), os.Rename); err != nil {
		return fmt.Errorf("the new key is active, but the old private key is still in %s: %w", e.path, err)
	}
	return nil
}

// publish writes content durably under a hidden name, then moves it to path.
func publish(path string, content []byte, move func(from, to string) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := move(file.Name(), path); err != nil {
		return err
	}
	return durable.SyncFolder(filepath.Dir(path))
}
