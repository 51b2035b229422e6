package cli_test

import (
	"archive/zip"
	"fmt"
	"image/png"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

const (
	nobody = 65534
	// Matplotlib says this only on a machine that is slow or busy.
	slowFonts = "Matplotlib is building the font cache; this may take a moment. "
)

// A reader follows a guide in a checkout of their own, and is never root.
type reader struct {
	*user
	account *syscall.Credential
}

func newReader(t *testing.T) reader {
	dir := testkit.Must(os.MkdirTemp(testkit.Dir(), "reader"))
	r := reader{user: &user{t, dir, []string{"HOME=" + dir, "PATH=" + dir + "/.venv/bin:/usr/bin:/bin"}}}
	if os.Geteuid() == 0 {
		r.account = &syscall.Credential{Uid: nobody, Gid: nobody}
		testkit.Check(t, os.Chown(dir, nobody, nobody))
	}
	return r
}

// install runs a guide's own commands, which need the package index. They run
// as the tests' user, whose caches save Go from compiling everything again.
func (r reader) install(page string) {
	installer := &user{r.t, r.dir, append(os.Environ(), "PATH="+filepath.Dir(testkit.Python(r.t))+":"+os.Getenv("PATH"))}
	installer.run("sh", "-ec", `git -C "$0" ls-files -z | tar -C "$0" -c --null -T - | tar -x`, testkit.Root())
	installer.run("sh", "-ec", snippet(r.t, page, "## Install", "sh"))
}

// borrow stands in for install, with the built binary, the SDK's source, and guestPython for the installed packages.
func (r reader) borrow(guestPython string) {
	python := testkit.Python(r.t)
	if r.try(python, "-c", "import cryptography, httpx").code != 0 {
		testkit.Missing(r.t, "%s lacks cryptography or httpx, which the SDK needs", python)
	}
	for _, folder := range []string{"examples", "sdk/python/src/sealbox"} {
		testkit.Check(r.t, os.CopyFS(filepath.Join(r.dir, folder), os.DirFS(filepath.Join(testkit.Root(), folder))))
	}
	r.env = append(r.env, "PYTHONPATH=sdk/python/src")
	bin := r.dir + "/.venv/bin"
	testkit.Check(r.t, os.MkdirAll(bin, 0o755))
	testkit.Check(r.t, os.Symlink(python, bin+"/python"))
	// The script is written by another process, as a file that this one has open for writing cannot be run.
	script := fmt.Sprintf("#!/bin/sh\n[ \"$1\" != local ] || set -- \"$@\" --python='%s'\nexec '%s' \"$@\"\n", guestPython, testkit.Binary(r.t))
	r.run("sh", "-ec", `printf %s "$1" >"$0"; chmod 755 "$0"`, bin+"/sealbox", script)
}

func (r reader) shell(commands string) string {
	r.t.Helper()
	cmd := exec.CommandContext(r.t.Context(), "sh", "-ec", commands)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = r.dir, r.env, &syscall.SysProcAttr{Credential: r.account}
	got := r.finish(cmd)
	if got.code != 0 {
		r.t.Fatalf("%s exited with %d:\n%s%s", commands, got.code, got.stdout, got.stderr)
	}
	return got.stdout
}

var (
	codeBlock = regexp.MustCompile("(?s)```(\\w+)\n(.*?)```")
	saveAs    = regexp.MustCompile("Save this as `([^`]+)`")
)

// follow takes each block after a guide's installation: it saves the Python, runs the
// shell commands, and compares their output with the text, in which "…" is any word.
func (r reader) follow(page string) {
	_, steps, _ := strings.Cut(string(testkit.Must(os.ReadFile(filepath.Join(testkit.Root(), page)))), "\n## Write ")
	var printed string
	var compared bool
	for _, block := range codeBlock.FindAllStringSubmatch(steps, -1) {
		switch language, text := block[1], block[2]; language {
		case "python":
			r.write(saveAs.FindStringSubmatch(steps)[1], text)
		case "sh":
			printed = strings.ReplaceAll(r.shell(text), slowFonts, "")
		case "text":
			compared = true
			if !regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(text), "…", `\S+`) + "$").MatchString(printed) {
				r.t.Errorf("it printed\n%swhere the guide has\n%s", printed, text)
			}
		default:
			r.t.Fatalf("the test cannot run a block of %s", language)
		}
	}
	if !compared || !strings.Contains(printed, ": verified: ") {
		r.t.Errorf("the guide must show its output and end in a verified result, but ends in %q", printed)
	}
}

func TestGuides(t *testing.T) {
	t.Parallel()
	begin := func(t *testing.T, page string, guestPython func(testing.TB) string) reader {
		r := newReader(t)
		if testkit.Thorough() {
			r.install(page)
		} else {
			r.borrow(guestPython(t))
		}
		return r
	}
	t.Run("data agent", func(t *testing.T) {
		const page = "docs/guides/data-agent.md"
		r := begin(t, page, testkit.DataPython)
		r.follow(page)
		if size, err := png.DecodeConfig(strings.NewReader(r.read("results/chart.png"))); err != nil || size.Width < 400 {
			t.Errorf("the chart is %d pixels wide: %v", size.Width, err)
		}
		workbook := testkit.Must(zip.OpenReader(r.dir + "/results/report.xlsx"))
		defer workbook.Close()
		if _, err := fs.Stat(workbook, "xl/worksheets/sheet1.xml"); err != nil {
			t.Error(err)
		}
	})
	t.Run("coding agent", func(t *testing.T) {
		const page = "docs/guides/coding-agent.md"
		testkit.OnEachBackend(t, func(t *testing.T, backend string) {
			r := begin(t, page, testkit.Python)
			r.env = append(r.env, "SEALBOX_BACKEND="+backend)
			r.follow(page)
		})
	})
	t.Run("grader", func(t *testing.T) {
		const page = "docs/guides/grader.md"
		r := begin(t, page, testkit.Python)
		r.follow(page)
		if got := r.shell("python - <<'END'\n" + snippet(t, "README.md", "## From Python", "python") + "END"); got != "42 True\n6\nhello\npassed\n" {
			t.Errorf("the README's example printed %q", got)
		}
	})
}
