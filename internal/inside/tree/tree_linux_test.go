package tree

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A folder is a tree on the host, for which the test plays the guest.
type folder struct {
	*Tree
	t   *testing.T
	dir string
}

func newFolder(t *testing.T, watcher *Watcher, entries int) folder {
	dir := t.TempDir()
	root, err := OpenFolder(unix.AT_FDCWD, dir)
	if err != nil {
		t.Fatal(err)
	}
	made, err := New(Options{Roots: map[string]int{workspace.Root: root}, UID: os.Geteuid(), Room: workspace.Room(1<<20, entries), Watcher: watcher})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(made.Close)
	return folder{made, t, dir}
}

func (f folder) write(name, content string) {
	name = filepath.Join(f.dir, name)
	if os.MkdirAll(filepath.Dir(name), 0o755) != nil || os.WriteFile(name, []byte(content), 0o644) != nil {
		f.t.Fatal(name)
	}
}

// after returns the files that a scan sends, and what it names, after a guest has done something.
func (f folder) after(guest func()) string {
	if err := f.BeforeGuest(); err != nil {
		f.t.Fatal(err)
	}
	guest()
	var sent []string
	f.Scan(nil, func(change workspace.Change, content io.Reader) {
		if change.HasContent() {
			_, _ = io.Copy(io.Discard, content)
			sent = append(sent, change.Path)
		} else if change.Op == workspace.Skip {
			sent = append(sent, change.Path+":"+change.Reason)
		}
	})
	slices.Sort(sent)
	return strings.Join(sent, " ")
}

func TestNothingIsMissedWithoutEvents(t *testing.T) {
	overflowing := NewWatcher("/proc")
	for name, watcher := range map[string]*Watcher{"no inotify": {fd: -1}, "an overflow": overflowing} {
		f := newFolder(t, watcher, 100)
		f.after(func() { f.write("d/a", "old"); f.write("d/b", "old") })
		got := f.after(func() {
			f.write("d/a", "new")
			overflowing.drain()
			overflowing.mu.Lock()
			defer overflowing.mu.Unlock()
			overflowing.note(-1, unix.IN_Q_OVERFLOW, nil)
		})
		if got != "d/a" {
			t.Errorf("with %s the scan sent %q", name, got)
		}
	}
}

func TestUntouchedFilesAreNotOpened(t *testing.T) {
	f := newFolder(t, NewWatcher("/proc"), 100)
	f.after(func() { f.write("d/untouched", "old") })
	f.after(func() {})
	spy, err := unix.InotifyInit1(unix.IN_NONBLOCK)
	if err == nil {
		_, err = unix.InotifyAddWatch(spy, f.dir+"/d", unix.IN_OPEN)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer closeFD(spy)
	got := f.after(func() { f.write("other", "new") })
	if n, _ := unix.Read(spy, make([]byte, 4096)); got != "other" || n > 0 {
		t.Errorf("the scan sent %q, and opened something in the other folder: %v", got, n > 0)
	}
}

func TestAFullFolderCannotPushTheOthersOut(t *testing.T) {
	f := newFolder(t, NewWatcher("/proc"), 5)
	got := f.after(func() {
		for i := range 4 {
			f.write(fmt.Sprint("node_modules/", i), "")
		}
		f.write("src/app.py", "")
	})
	if want := "node_modules/0 node_modules/1 node_modules/2:workspace_entries node_modules/3:workspace_entries src/app.py"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := f.after(func() { _ = os.RemoveAll(f.dir + "/src") }); got != "node_modules/2 node_modules/3" {
		t.Errorf("once there was room the scan sent %q", got)
	}
}

func TestWriteNeverFollowsALink(t *testing.T) {
	f, outside := newFolder(t, NewWatcher("/proc"), 100), t.TempDir()
	f.after(func() { _, _ = os.Symlink(outside, f.dir+"/d"), os.Symlink(outside+"/f", f.dir+"/f") })
	changes := map[workspace.Change]io.Reader{}
	for _, name := range []string{"d/f", "f"} {
		changes[workspace.Change{Entry: workspace.Entry{Path: name, Mode: 0o644, Size: 1}}] = strings.NewReader("x")
	}
	err := f.Write(maps.All(changes))
	escaped, _ := os.ReadDir(outside)
	if content, _ := os.ReadFile(f.dir + "/d/f"); err != nil || len(escaped) > 0 || string(content) != "x" {
		t.Errorf("%v; outside are %v", err, escaped)
	}
}
