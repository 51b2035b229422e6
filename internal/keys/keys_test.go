package keys

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func write(t *testing.T, dir, name, content string) {
	if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestFirstUsersShareOnePrivateKey(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "keys")
	if _, err := Load(dir); !errors.Is(err, ErrNone) {
		t.Fatalf("got %v", err)
	}
	var ids [8]string
	var users sync.WaitGroup
	for i := range ids {
		users.Go(func() { ids[i] = testkit.Must(testkit.Must(Open(dir)).Signer()).Key().ID() })
	}
	users.Wait()
	if strings.Repeat(ids[0], len(ids)) != strings.Join(ids[:], "") || len(testkit.Must(os.ReadDir(dir))) != 1 {
		t.Errorf("got the keys %q", ids)
	}
	for _, path := range []string{dir, fileName(dir, 1)} {
		if mode := testkit.Must(os.Stat(path)).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, mode)
		}
	}
}

func TestRotationIsSeenAtOnceAndKeepsOldReceiptsGood(t *testing.T) {
	dir := t.TempDir()
	server := testkit.Must(Open(dir))
	old := testkit.Must(server.Sign(&receipt.Receipt{Kind: receipt.KindExecution}))
	var operators sync.WaitGroup
	for range 10 { // key-10 sorts before key-2 by name
		operators.Go(func() {
			if err := testkit.Must(Open(dir)).Rotate(); err != nil {
				t.Error(err)
			}
		})
	}
	operators.Wait()
	list := testkit.Must(server.List())
	if len(list) != 11 || list[0].ID != testkit.Must(server.Signer()).Key().ID() || list[10].Status != client.KeyRetired {
		t.Fatalf("got %v", list)
	}
	testkit.Must(receipt.Open(old, testkit.Must(server.Trusted())))
	for number := 1; number <= 11; number++ {
		if private := strings.Contains(string(testkit.Must(os.ReadFile(fileName(dir, number)))), "PRIVATE"); private != (number == 11) {
			t.Errorf("key %d is private: %v", number, private)
		}
	}
}

func TestAMountedKeyAsAnEditorSavedIt(t *testing.T) {
	dir := t.TempDir()
	_, block, _ := strings.Cut(string(testkit.Must(Generate())), "\n")
	write(t, dir, "signing.pem", "\ufeff"+strings.ReplaceAll(block, "\n", "\r\n"))
	got, want := testkit.Must(testkit.Must(Open(dir)).Signer()), testkit.Must(parsePrivate([]byte(block)))
	if got.Key().ID() != want.Key().ID() || len(testkit.Must(os.ReadDir(dir))) != 1 {
		t.Error("another key was made")
	}
}

func TestADamagedKeyIsNeverReplaced(t *testing.T) {
	dir := t.TempDir()
	damaged := string(testkit.Must(Generate()))[:120]
	write(t, dir, "key-1.pem", damaged)
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "key-1.pem") || string(testkit.Must(os.ReadFile(fileName(dir, 1)))) != damaged {
		t.Errorf("got %v", err)
	}
}
