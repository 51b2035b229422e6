//go:build linux

package envbuild

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/namespaces"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/mirror"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// options never name the real index, and read nobody's registry credentials.
func options(t *testing.T) Options {
	t.Helper()
	testkit.ClearProxy(t)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Setenv("PATH", filepath.Dir(testkit.Python(t))+":"+os.Getenv("PATH"))
	return Options{
		Dir: filepath.Join(t.TempDir(), "with space"), Name: "e", Sources: mirror.Sources{Index: "none:", Registry: "none:"},
		Backend: testkit.Must(namespaces.New(jail.Options{})), Progress: func(line string) { t.Log(line) },
	}
}

// run returns what code prints in a sandbox of the environment.
func run(t *testing.T, o Options, env *environment.Environment, code string) string {
	t.Helper()
	o.MaxBytes = 1 << 30
	s, err := (&builder{Options: o}).startSession(t.Context(), env, nil)
	testkit.Check(t, err)
	defer s.close()
	var out strings.Builder
	testkit.Check(t, s.run(t.Context(), code, nil, 1<<20, &out))
	return strings.TrimSpace(out.String())
}

// tree describes all that is below a folder, in the notation of envtest.Archive.
func tree(dir string) string {
	var lines []string
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch full := filepath.Join(dir, name); {
		case err != nil || name == ".":
		case entry.IsDir():
			lines = append(lines, name+"/")
		case entry.Type() == fs.ModeSymlink:
			lines = append(lines, name+"->"+testkit.Must(os.Readlink(full)))
		default:
			lines = append(lines, name+"="+string(testkit.Must(os.ReadFile(full))))
		}
		return nil
	})
	return strings.Join(lines, " ")
}
