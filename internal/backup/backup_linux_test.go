package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/postgres"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// sample returns a home with a sandbox and an environment, and its backup.
func sample(t *testing.T) (home.Home, []byte) {
	t.Setenv("SEALBOX_KEYS", "")
	h, db := home.Home(t.TempDir()), storetest.Open(t)
	testkit.Must(keys.Open(h.Keys()))
	testkit.Check(t, db.CreateSandbox(t.Context(), store.Sandbox{ID: "abc", Holder: "a replica", ExpiresAt: time.Now().Add(time.Hour)}))
	blob, file := workspace.Blobs(h.Path(workspacesDir, "abc")).Create(), workspace.Entry{Path: workspace.Root + "/f"}
	testkit.Must(blob.Write([]byte("content")))
	testkit.Check(t, blob.Close())
	blob.Describe(&file)
	testkit.Check(t, db.Commit(t.Context(), &store.Commit{Receipt: store.Receipt{Sandbox: "abc"}, Files: workspace.Delta{Put: []workspace.Entry{file}}}))

	env := h.Path(environmentsDir, "e")
	testkit.Check(t, errors.Join(
		os.MkdirAll(env+"/v-1/empty", 0o755), environment.WriteRecord(env, environment.Record{Python: "v-1/python"}),
		os.WriteFile(env+"/v-1/odd \xff\n"+strings.Repeat("n", 200), []byte("#!"), 0o755), os.WriteFile(env+"/v-1/one", []byte("1"), 0o444),
		os.Link(env+"/v-1/one", env+"/v-1/two"), os.Symlink("/usr/bin/python3", env+"/v-1/python"),
	))
	var archive bytes.Buffer
	testkit.Must(Take(t.Context(), &archive, h, db))
	return h, archive.Bytes()
}

func describeTree(t *testing.T, dir string) map[string]string {
	tree := map[string]string{}
	testkit.Check(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if target, notLink := os.Readlink(name); notLink == nil {
			tree[name[len(dir):]] = target
		} else if err == nil {
			content, _ := os.ReadFile(name) // a folder has none
			tree[name[len(dir):]] = fmt.Sprint(info.Mode(), info.ModTime().UnixNano(), string(content))
		}
		return err
	}))
	return tree
}

func TestEnvironmentsComeBackAsTheyWereAndHoldersDoNot(t *testing.T) {
	original, archive := sample(t)
	h := home.Home(t.TempDir())
	testkit.Check(t, os.MkdirAll(h.Path(Staging, "of a restore that was killed"), 0o700))
	url := storetest.StartPostgres(t).NewDatabase(t)
	attach := func() (*store.Store, error) { return postgres.Attach(url, false) }

	// One that fails as late as it can leaves the database fit for the next.
	if _, err := Restore(t.Context(), bytes.NewReader(repack(t, archive, without("data/"))), h, attach); !errors.Is(err, ErrDamaged) {
		t.Fatalf("got %v", err)
	}
	if got := testkit.Must(Restore(t.Context(), bytes.NewReader(archive), h, attach)); got.Sandboxes != 1 || got.Environments != 1 || got.Receipts != 1 {
		t.Errorf("got %+v", got)
	}
	if got, want := describeTree(t, h.Path(environmentsDir, "e")), describeTree(t, original.Path(environmentsDir, "e")); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	db := testkit.Must(attach())
	defer db.Close()
	if got := testkit.Must(db.Sandbox(t.Context(), "abc")); got.Holder != "" {
		t.Errorf("the holder is %q", got.Holder)
	}
	if _, err := Restore(t.Context(), bytes.NewReader(archive), home.Home(t.TempDir()), attach); !errors.Is(err, store.ErrNotEmpty) {
		t.Errorf("got %v", err)
	}
}

type entry struct {
	tar.Header
	content string
}

type edit func([]entry) []entry

// repack returns an archive with other entries, and the right digest for them.
func repack(t *testing.T, archive []byte, change edit) []byte {
	var entries []entry
	for from := tar.NewReader(testkit.Must(gzip.NewReader(bytes.NewReader(archive)))); ; {
		h := testkit.Must(from.Next())
		if h.Name == trailerName {
			break
		}
		entries = append(entries, entry{*h, string(testkit.Must(io.ReadAll(from)))})
	}
	var out bytes.Buffer
	w := newWriter(t.Context(), &out)
	for _, e := range change(entries) {
		e.Size = int64(len(e.content))
		testkit.Check(t, w.add(&e.Header, strings.NewReader(e.content)))
	}
	testkit.Check(t, w.finish(nil))
	return out.Bytes()
}

func with(more ...entry) edit { return func(all []entry) []entry { return append(all, more...) } }

func without(prefix string) edit {
	return func(all []entry) []entry {
		return slices.DeleteFunc(all, func(e entry) bool { return strings.HasPrefix(e.Name, prefix) })
	}
}

func replacing(old, new string) edit {
	return func(all []entry) []entry {
		for i := range all {
			all[i].content = strings.ReplaceAll(all[i].content, old, new)
		}
		return all
	}
}

func TestABadArchiveIsRefusedAndLeavesNothing(t *testing.T) {
	_, archive := sample(t)
	outside := t.TempDir()
	file := func(name string) entry { return entry{tar.Header{Typeflag: tar.TypeReg, Name: name}, "x"} }
	link := func(kind byte, name, to string) entry {
		return entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: to}}
	}
	refused := func(name string, bad []byte, why string) {
		h := home.Home(testkit.Must(os.MkdirTemp(outside, "")))
		if _, err := Restore(t.Context(), bytes.NewReader(bad), h, nil); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%s: got %v, want %q", name, err, why)
		}
		if err := os.Remove(string(h)); err != nil || len(testkit.Must(os.ReadDir(outside))) > 0 {
			t.Fatalf("%s: something was left: %v", name, err)
		}
	}

	for name, c := range map[string]struct {
		edit
		why string
	}{
		"a path that leaves":        {with(file("environments/e/../../../../x")), "an entry named"},
		"an absolute path":          {with(file(outside + "/x")), "an entry named"},
		"a file of its own":         {with(file("sealbox.db")), "an entry named"},
		"a file through a link":     {with(link(tar.TypeSymlink, "environments/e/l", outside), file("environments/e/l/x")), "not in a folder"},
		"a key through a link":      {with(link(tar.TypeSymlink, "environments/e/l", "../../keys"), file("environments/e/l/key-9.pem")), "not in a folder"},
		"a blob that is a link":     {with(link(tar.TypeSymlink, "data/workspaces/abc/L", outside)), "cannot be there"},
		"a second name for a key":   {with(link(tar.TypeLink, "environments/e/k", "keys/key-1.pem")), "cannot be there"},
		"the same by a link":        {with(link(tar.TypeSymlink, "environments/e/l", "../../keys"), link(tar.TypeLink, "environments/e/k", "environments/e/l/key-1.pem")), "cannot be there"},
		"a pipe":                    {with(link(tar.TypeFifo, "environments/e/p", "")), "cannot be there"},
		"a file twice":              {with(file("keys/key-1.pem")), "twice"},
		"no header":                 {without(headerName), "does not begin"},
		"no keys":                   {without("keys/"), "no keys"},
		"no blob":                   {without("data/"), "lacks a file of abc"},
		"a short blob":              {replacing("content", "con"), "lacks a file of abc"},
		"an id that is a path":      {replacing(`"abc"`, `"../.."`), "is not an id"},
		"SQL for a table's name":    {replacing(`"ledger"`, `"ledger; --"`), "no table"},
		"SQL for a column's name":   {replacing(`"envelope"`, `"envelope); --"`), "other columns"},
		"a later release's schema":  {replacing(`"schema":`, `"schema":99`), "newer sealbox"},
		"a later release's archive": {replacing(`"format":1`, `"format":2`), "the format 2"},
	} {
		refused(name, repack(t, archive, c.edit), c.why)
	}

	// Whoever alters an entry and packs the tar again has a good gzip sum.
	plain := testkit.Must(io.ReadAll(testkit.Must(gzip.NewReader(bytes.NewReader(archive)))))
	var altered bytes.Buffer
	packer := gzip.NewWriter(&altered)
	testkit.Must(packer.Write(bytes.Replace(plain, []byte("content"), []byte("CONTENT"), 1)))
	testkit.Check(t, packer.Close())
	refused("altered", altered.Bytes(), "digest")
	refused("two in one", slices.Concat(archive, archive), "after its end")

	const gzipHeader = 10 + len(mark) + 1 // which has no bearing on the content
	for at := len(archive) - 1; at >= 0; at -= 1 + (len(archive)-at)/8 {
		refused(fmt.Sprint("cut at ", at), archive[:at], ErrDamaged.Error())
		if flipped := bytes.Clone(archive); at >= gzipHeader {
			flipped[at] ^= 0xff
			refused(fmt.Sprint("damaged at ", at), flipped, "")
		}
	}
}
