package workspace

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestClean(t *testing.T) {
	for given, want := range map[string]string{
		"a": "a", "./a//b/": "a/b", "..a/b..": "..a/b..", `a\..\é b`: `a\..\é b`, "\xff": "\xff", ".": ".",
		"/workspace": ".", "/workspace//a": "a", "/home/user/a": "a", "/var/tmp/a": "/tmp/a", "/home/sandbox/a": "/home/sandbox/a",
		"": "", "/a": "", "/workspaces": "", "/tmp/../etc": "", "..": "", "a/../b": "", "a\x00": "",
		strings.Repeat("n", 256): "", strings.Repeat("n/", MaxPath): "",
	} {
		if got, err := Clean(given); got != want || (err == nil) != IsClean(got) {
			t.Errorf("Clean(%.20q) = %q, %v; want %q", given, got, err, want)
		}
	}
}

func TestLinksAreFollowedOnlyWithinTheKeptFolders(t *testing.T) {
	edit := Load().Edit()
	for path, target := range map[string]string{
		"d/up": "..", "abs": "/workspace/d", "tmp": "../tmp", "/tmp/back": "/home/user/d/f", "loop": "loop", "dangling": "d/new",
		"etc": "/etc", "climb": "../../../etc/passwd", "through": "/etc/../tmp", "root": "/",
	} {
		edit.Put(Entry{Path: path, Kind: Link, Target: target})
	}
	edit.Put(Entry{Path: "caf\xe9%/f"})
	for given, want := range map[string]string{
		"d/up/abs/f": "d/f", "tmp/back": "d/f", "tmp/x/y": "/tmp/x/y", "dangling": "d/new", "root/tmp/a": "/tmp/a",
		"caf%E9%25/new": "caf\xe9%/new", "other%E9": "other%E9",
		"loop": "", "etc": "", "etc/passwd": "", "climb": "", "through": "", "root": "", "d/up/root/usr": "",
	} {
		if got, err := edit.Resolve(given, true); got != want || (err == nil) != (want != "") {
			t.Errorf("Resolve(%q) = %q, %v; want %q", given, got, err, want)
		}
	}
	if got, err := edit.Resolve("d/up/etc", false); got != "etc" || err != nil {
		t.Errorf("a link's own path is %q, %v", got, err)
	}
}

func TestASharedHomeKeepsOnlyPackages(t *testing.T) {
	const site = Home + "/.local/lib/python3.12/site-packages"
	for path, want := range map[string]bool{
		"a.pth": true, "/tmp/usercustomize.py": true, site + "/six.py": true, site + "/torch/weights.pth": true, Home + "/.local/bin/black": true,
		Home + "/.bashrc": false, Home + "/.local/share/x": false, site: false, site + "/a.pth": false,
		site + "/usercustomize.py": false, site + "/usercustomize/__init__.py": false, site + "/usercustomize.abi3.so": false,
	} {
		if KeptWhenShared(path, Link) != want {
			t.Errorf("%s is kept: %v", path, !want)
		}
	}
}

// specified computes the digests from scratch, as docs/files.md words them.
func specified(entries map[string]Entry) Digests {
	digest := func(record func(Entry) string) string {
		var groups [256]string
		for _, path := range slices.Sorted(maps.Keys(entries)) {
			if !IsRoot(path) {
				groups[sha256.Sum256([]byte(path))[0]] += record(entries[path])
			}
		}
		root := sha256.New()
		for _, group := range groups {
			if sum := sha256.Sum256([]byte(group)); group != "" {
				root.Write(sum[:])
			}
		}
		return hex.EncodeToString(root.Sum(nil))
	}
	return Digests{digest(func(e Entry) string {
		switch {
		case e.Kind == Link || e.Path[0] == '/':
			return ""
		case e.Kind == Folder:
			return "d" + e.Path + "\x00"
		case e.Mode&0o100 != 0:
			return "x" + e.SHA256 + e.Path + "\x00"
		}
		return "f" + e.SHA256 + e.Path + "\x00"
	}), digest(func(e Entry) string {
		kind := map[Kind]string{File: "f", Folder: "d", Link: "l"}[e.Kind]
		return fmt.Sprintf("%s%o\x00%s%s\x00%s\x00", kind, e.Mode, e.SHA256, e.Target, e.Path)
	})}
}

func TestEditsAgreeWithTheirDeltas(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := func() string {
		names := make([]string, 1+random.IntN(3))
		for i := range names {
			names[i] = []string{"a", "a.b", "b"}[random.IntN(3)]
		}
		return []string{"", "", "/tmp/"}[random.IntN(3)] + strings.Join(names, "/")
	}
	m, stored := Load(), Load()
	if m.Digests() != (Digests{EmptyDigest, EmptyDigest}) {
		t.Fatalf("an empty workspace's digests are %s", m.Digests())
	}
	for round := range 3000 {
		edit, before := m.Edit(), blobsOf(m)
		var made []string
		for step := range random.IntN(4) {
			switch from, to, name := path(), path(), fmt.Sprint(round, ".", step); random.IntN(8) {
			case 0:
				edit.Remove(from)
			case 1:
				edit.Move(from, to)
			case 2:
				edit.Put(Entry{Path: from, Kind: Folder, Mode: 0o700})
			case 3:
				edit.Put(Entry{Path: from, Kind: Link, Target: to})
			case 4, 5:
				edit.Link(from, to)
			case 6:
				made, before[name] = append(made, name), 0
				edit.Put(Entry{Path: from, Size: 1, SHA256: name, Blob: name})
			default:
				made, before[name] = append(made, name), 0
				edit.Put(Entry{Path: path(), Size: 1, SHA256: name, Blob: name, Packed: true, Offset: 9000})
				edit.Put(Entry{Path: from, Size: 1 + random.Int64N(9000), SHA256: name, Blob: name, Packed: true, Mode: random.Uint32N(0o1000)})
			}
			m.Digests()
		}
		if edit.StampFolders(time.Unix(int64(round), 0)); random.IntN(4) == 0 {
			edit.Undo()
		}
		stored = Load(stored.Whole(), edit.Delta())
		compare(t, m, stored.entries)
		maps.DeleteFunc(before, func(blob string, _ int64) bool { return blobsOf(m)[blob] > 0 })
		if got := slices.Sorted(slices.Values(edit.Unnamed(made))); !slices.Equal(got, slices.Sorted(maps.Keys(before))) {
			t.Fatalf("freed are %q, want %v", got, before)
		}
	}
}

// blobsOf returns the footprint of each.
func blobsOf(m *Manifest) map[string]int64 {
	blobs := map[string]int64{}
	for _, entry := range m.entries {
		blobs[entry.Blob] = entry.Footprint()
	}
	delete(blobs, "")
	return blobs
}

func compare(t *testing.T, m *Manifest, stored map[string]Entry) {
	t.Helper()
	var (
		used             Usage
		inA, inWorkspace []Entry
	)
	counted := map[string]bool{}
	for _, entry := range stored {
		if !counted[entry.Inode()] {
			counted[entry.Inode()], used.Bytes = true, used.Bytes+entry.Footprint()
		}
	}
	for _, path := range slices.Sorted(maps.Keys(stored)) {
		if IsRoot(path) {
			continue
		}
		used.Entries, used.Names = used.Entries+1, used.Names+int64(len(path)+len(stored[path].Target))
		if strings.HasPrefix(path, "a/") {
			inA = append(inA, stored[path])
		}
		if path[0] != '/' {
			inWorkspace = append(inWorkspace, stored[path])
		}
		if stored[Parent(path)].Kind != Folder {
			t.Fatalf("%s is in no folder", path)
		}
	}
	if !maps.Equal(m.entries, stored) || m.Usage() != used || m.Digests() != specified(stored) ||
		!slices.Equal(slices.Collect(m.List("a", "")), inA) || !slices.Equal(slices.Collect(m.List(Root, "")), inWorkspace) {
		t.Fatalf("the manifest %v is not %v", m.entries, stored)
	}
}

func FuzzReadArchive(f *testing.F) {
	var seed bytes.Buffer
	entries := []Entry{{Path: "d", Kind: Folder}, {Path: "d/\xff", Blob: "b", Linked: true}, {Path: "d/g", Blob: "b", Linked: true}, {Path: "l", Kind: Link, Target: "/etc"}}
	if err := WriteArchive(&seed, Root, entries, ""); err != nil {
		f.Fatal(err)
	}
	f.Add(seed.Bytes())
	f.Add([]byte("\x1f\x8b"))
	f.Fuzz(func(t *testing.T, archive []byte) {
		members, err := ReadArchive(bytes.NewReader(archive), &Batch{Blobs: Blobs(t.TempDir())}, Room(1<<16, 8), func(Change) error { return nil })
		for _, member := range members {
			if !IsClean(member.Path) || member.Path[0] == '/' || member.Mode > ModeBits || member.Size > 1<<16 || len(members) > 9 {
				t.Fatalf("%+v, %v", member, err)
			}
		}
	})
}

func TestABatchPacksSmallFiles(t *testing.T) {
	batch, files := &Batch{Blobs: Blobs(t.TempDir())}, make([]Entry, 2000)
	content := func(i int) string { return strings.Repeat(fmt.Sprint(i), []int{0, 1, 20, 100}[i%4]) }
	for i := range files {
		files[i].Size = int64(len(content(i)))
		w := batch.Store(&files[i])
		if _, err := io.WriteString(w, content(i)); err != nil || w.Close() != nil {
			t.Fatal(err)
		}
	}
	if err := batch.Close(); err != nil || len(batch.Made()) > unpacked {
		t.Fatalf("%d blobs, %v", len(batch.Made()), err)
	}
	for i, file := range files {
		blob, err := batch.Blobs.Content(file)
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(blob)
		if blob.Close(); err != nil || string(got) != content(i) || file.SHA256 != fmt.Sprintf("%x", sha256.Sum256(got)) {
			t.Fatalf("file %d came back as %q, %v", i, got, err)
		}
	}
}

func TestBlobs(t *testing.T) {
	blobs := Blobs(t.TempDir() + "/new/sandbox")
	for _, content := range []string{"", "text"} {
		w := blobs.Create()
		if _, err := io.WriteString(w, content); err != nil || w.Close() != nil {
			t.Fatal(err)
		}
		var entry Entry
		w.Describe(&entry)
		file, err := blobs.Content(entry)
		if err != nil {
			t.Fatal(err)
		}
		blobs.Remove(entry.Blob)
		got, err := io.ReadAll(file)
		if file.Close(); err != nil || string(got) != content || entry.SHA256 != fmt.Sprintf("%x", sha256.Sum256(got)) {
			t.Errorf("%q came back as %q, %v, %+v", content, got, err, entry)
		}
	}
	if names, err := blobs.Names(); len(names) > 0 || err != nil {
		t.Errorf("left are %q, %v", names, err)
	}
}
