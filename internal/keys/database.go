package keys

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sealbox-dev/sealbox/internal/durable"
	"github.com/sealbox-dev/sealbox/internal/usertext"
)

const databaseKeyBytes = 32

// ReadDatabaseKey returns the key that encrypts secrets in the database. It is nil if there is no such file.
func ReadDatabaseKey(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the database's key: %w", err)
	}
	key, err := hex.AppendDecode(nil, bytes.TrimSpace(usertext.Decode(text)))
	if err != nil || len(key) != databaseKeyBytes {
		return nil, fmt.Errorf("the database's key %s must be %d hexadecimal digits", path, 2*databaseKeyBytes)
	}
	return key, nil
}

// CreateDatabaseKey makes such a key. Of several first users one wins, and all get its key.
func CreateDatabaseKey(path string) ([]byte, error) {
	key := make([]byte, databaseKeyBytes)
	_, _ = rand.Read(key) // never fails
	err := durable.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = publish(path, fmt.Appendf(nil, "%x\n", key), os.Link)
	}
	if errors.Is(err, fs.ErrExist) {
		if key, err = ReadDatabaseKey(path); key == nil && err == nil {
			err = fmt.Errorf("%s is a link to nothing", path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make the database's key: %w", err)
	}
	return key, nil
}
