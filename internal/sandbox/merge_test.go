package sandbox

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

func put(path, content string, size int64) workspace.Change {
	return workspace.Change{Entry: workspace.Entry{Path: path, SHA256: content, Blob: content, Size: size}}
}

func op(op workspace.Op, path, target string) workspace.Change {
	return workspace.Change{Op: op, Entry: workspace.Entry{Path: path, Target: target, Mode: 0o600}}
}

// Each case uploads a file while a guest works on a copy that has d/a, and then merges the guest's changes.
func TestAGuestsChangesMeetAnUpload(t *testing.T) {
	for name, c := range map[string]struct {
		upload     workspace.Change
		guest      []workspace.Change
		uploadsWin bool
		want       string
	}{
		"a call wins a path":                {put("d/a", "up", 1), []workspace.Change{put("d/a", "guest", 1)}, false, "[d/a:guest] []"},
		"a background write does not":       {put("d/a", "up", 1), []workspace.Change{put("d/a", "guest", 1)}, true, "[d/a:up] []"},
		"a removal spares the upload":       {put("d/b", "up", 1), []workspace.Change{op(workspace.Remove, "d", "")}, false, "[d/b:up] []"},
		"a link is not given other content": {put("d/a", "up", 1), []workspace.Change{op(workspace.HardLink, "b", "d/a")}, false, "[d/a:up] [{b replaced}]"},
		"the upload has taken the room": {
			put("b", "up", 600<<10), []workspace.Change{put("large", "guest", 600<<10), op(workspace.HardLink, "twin", "large"), put("small", "fits", 1)}, false,
			"[b:up d/a:old small:fits] [{large workspace_mib} {twin replaced}]",
		},
		"a box plants a start-up file": {put("b", "up", 1), []workspace.Change{put(workspace.Home+"/.bashrc", "guest", 1)}, false, "[b:up d/a:old] [{/home/sandbox/.bashrc home}]"},
	} {
		s := &Sandbox{files: workspace.Load(), stale: map[string]struct{}{}}
		s.State, s.Limits = client.StateFiles, client.Limits{WorkspaceMiB: 1, WorkspaceEntries: 10}
		s.files.Edit().Put(put("d/a", "old", 1).Entry)
		s.files.Edit().Put(c.upload.Entry)
		s.markStale(c.upload.Path)
		var changes []*change
		for _, each := range c.guest {
			changes = append(changes, &change{Change: each})
		}
		m := s.merge(func(*workspace.Edit) {}, changes, c.uploadsWin)
		var files []string
		for _, entry := range s.files.Whole().Put {
			if entry.Kind == workspace.File {
				files = append(files, entry.Path+":"+entry.SHA256)
			}
		}
		if slices.Sort(files); fmt.Sprint(files, m.notKept) != c.want {
			t.Errorf("%s: got %v %v, want %s", name, files, m.notKept, c.want)
		}
	}
}

func TestALongListPrefersEmptierFolders(t *testing.T) {
	paths := []string{"src/app.py"}
	for i := range maxListed {
		paths = append(paths, fmt.Sprint("a/", i))
	}
	if got := listed(paths, func(path string) string { return path }); len(got) != maxListed || got[maxListed-1] != "src/app.py" {
		t.Errorf("%d are listed, the last being %s", len(got), got[len(got)-1])
	}
}
