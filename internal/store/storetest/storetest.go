// Package storetest opens real databases for tests.
package storetest

import (
	"path/filepath"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/sqlite"
)

// Open returns an empty SQLite store that is closed when the test ends.
func Open(t testing.TB) *store.Store {
	t.Helper()
	opened, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "sealbox.db"), sqlite.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := opened.Close(); err != nil {
			t.Error(err)
		}
	})
	return opened
}
