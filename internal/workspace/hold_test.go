package workspace_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

func TestAHoldKeepsBlobsUntilItsLastClaimEnds(t *testing.T) {
	dir := t.TempDir()
	hold, blobs := workspace.HoldIn(dir), workspace.Blobs(filepath.Join(dir, "a"))
	var names []string
	for range 3 {
		blob := blobs.Create()
		testkit.Must(blob.Write([]byte("content")))
		testkit.Check(t, blob.Close())
		names = append(names, blob.Name())
	}
	want := func(name string, readable bool) {
		t.Helper()
		file, err := hold.Open("a/" + name)
		if _ = file.Close(); (err == nil) != readable {
			t.Errorf("got %v, want readable to be %t", err, readable)
		}
	}
	blobs.Remove(names[0])
	want(names[0], false)

	testkit.Check(t, os.Mkdir(string(hold), 0o700))
	testkit.Check(t, hold.Claim("finished"))
	testkit.Check(t, hold.Claim("killed"))
	blobs.Remove(names[1])
	testkit.Check(t, blobs.Destroy())
	testkit.Check(t, hold.Release("finished"))
	want(names[1], true)
	want(names[2], true)

	long := time.Now().Add(-workspace.HoldLife)
	testkit.Check(t, os.Chtimes(filepath.Join(string(hold), ".claim-killed"), long, long))
	testkit.Check(t, hold.Collect())
	if left := testkit.Must(os.ReadDir(dir)); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}
