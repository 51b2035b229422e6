package rootfs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/environment"
)

// image makes a tree of files with these modes, and of links, written as "name -> target".
func image(t *testing.T, entries map[string]os.FileMode) string {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	for entry, mode := range entries {
		name, target, isLink := strings.Cut(entry, " -> ")
		err = errors.Join(err, os.MkdirAll(filepath.Dir(root+name), 0o755), os.Chmod(filepath.Dir(root+name), 0o755))
		if isLink {
			err = errors.Join(err, os.Symlink(target, root+name))
		} else {
			err = errors.Join(err, os.WriteFile(root+name, []byte("from the image"), mode), os.Chmod(root+name, mode))
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return root
}

func TestOnlyPublicSettingsAreCopied(t *testing.T) {
	plan, err := New(&environment.Environment{Root: image(t, map[string]os.FileMode{
		"/etc/fonts/fonts.conf": 0o644, "/etc/services": 0o644,
		"/etc/fonts/private.conf": 0o600, "/etc/shadow": 0o644, "/etc/passwd": 0o644, "/etc/ssl/private/host.key": 0o644,
	})}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var copied []string
	for _, file := range plan.Files {
		if string(file.Content) == "from the image" {
			copied = append(copied, file.Path)
		}
	}
	if slices.Sort(copied); !slices.Equal(copied, []string{"/etc/fonts/fonts.conf", "/etc/services"}) {
		t.Fatal(copied)
	}
}

func TestAnImagesLinksDoNotLeadToTheHost(t *testing.T) {
	host := image(t, map[string]os.FileMode{"/services": 0o644, "/alternatives/x": 0o644})
	for _, entries := range []map[string]os.FileMode{
		{"/usr -> " + host: 0, "/etc -> " + host: 0},
		{"/etc/services -> ../../../../../../../.." + host + "/services": 0, "/etc/fonts/all -> " + host: 0},
	} {
		plan, err := New(&environment.Environment{Root: image(t, entries)}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if len(plan.Mounts) > 0 || slices.ContainsFunc(plan.Files, func(f File) bool { return string(f.Content) == "from the image" }) {
			t.Errorf("%v gives %+v", entries, plan)
		}
	}
}

func TestAPathThatHasBecomeALinkIsRefused(t *testing.T) {
	root := image(t, map[string]os.FileMode{"/venv -> /etc": 0})
	if _, err := New(&environment.Environment{Paths: []string{root + "/venv"}}, nil); err == nil || !strings.Contains(err.Error(), "has become a link") {
		t.Fatal(err)
	}
}
