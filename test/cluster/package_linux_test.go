package cluster_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	text, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, text)
	}
	return string(text)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestDebRunsTheFirstExample(t *testing.T) {
	dpkg, root := testkit.Need(t, "dpkg-deb"), filepath.Join(testkit.Dir(), "deb")
	build := exec.Command(filepath.Join(testkit.Root(), "deploy/deb/build"), testkit.Binary(t), "1.2.3-rc.1", runtime.GOARCH, testkit.Dir())
	build.Env = append(os.Environ(), "DPKG_DEB_COMPRESSOR_LEVEL=1")
	output(t, build)
	deb := filepath.Join(testkit.Dir(), "sealbox_1.2.3-rc.1_"+runtime.GOARCH+".deb")
	if version := output(t, exec.Command(dpkg, "--field", deb, "Version")); version != "1.2.3~rc.1\n" {
		t.Errorf("the version is %q", version)
	}
	output(t, exec.Command(dpkg, "--extract", deb, root))
	for file, mention := range map[string]string{
		"usr/lib/systemd/system/sealbox.service": "ExecStart=/usr/bin/sealbox serve",
		"usr/share/sealbox/apparmor/sealbox":     "userns,",
	} {
		if !strings.Contains(read(t, root, file), mention) {
			t.Errorf("%s lacks %s", file, mention)
		}
	}

	docs := filepath.Join(root, "usr/share/doc/sealbox")
	example := regexp.MustCompile(`sealbox (run [\w/.]+)\n`).FindStringSubmatch(read(t, docs, "README.md"))
	if example == nil {
		t.Fatal("the README runs no script")
	}
	args := strings.Fields(example[1])
	run := exec.Command(filepath.Join(root, "usr/bin/sealbox"), args...)
	run.Dir, run.Env = docs, []string{"HOME=" + t.TempDir(), "PATH=" + filepath.Dir(testkit.Python(t))}
	if text := output(t, run); text == "" {
		t.Error("the example printed nothing")
	}
}

// No test has Docker to build the images with.
func TestDockerfileCopiesAllThatTheBuildNeeds(t *testing.T) {
	dockerfile := read(t, testkit.Root(), "deploy/images/Dockerfile")
	list := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{if .Main}}{{$.Dir}}{{end}}{{end}}", "./cmd/sealbox")
	list.Dir = testkit.Root()
	folders := strings.Split(strings.TrimSpace(output(t, list)), "\n")
	for _, folder := range folders {
		top, _, _ := strings.Cut(strings.TrimPrefix(folder, testkit.Root()+"/"), "/")
		if !strings.Contains(dockerfile, "\nCOPY "+top+" "+top+"\n") {
			t.Errorf("%s is not copied", folder)
		}
	}
	for _, copied := range regexp.MustCompile(`(?m)^COPY (\w+) `).FindAllStringSubmatch(dockerfile, -1) {
		if _, err := os.Stat(filepath.Join(testkit.Root(), copied[1])); err != nil {
			t.Error(err)
		}
	}
}
