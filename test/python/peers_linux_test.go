package python_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// compare names each field in which two structs differ.
func compare[T any](t *testing.T, c call, peer string, got, want T) {
	t.Helper()
	for field, value := range reflect.ValueOf(got).Fields() {
		ours, theirs := fmt.Sprint(value), fmt.Sprint(reflect.ValueOf(want).FieldByIndex(field.Index))
		if ours != theirs {
			t.Errorf("%s\n-> %s differs from that of %s\n got %.2000q\nwant %.2000q", c.Code, field.Name, peer, ours, theirs)
		}
	}
}

// effects are all that a script leaves behind. A signal's exit code is -1.
type effects struct {
	Stdout, Stderr string
	ExitCode       int
	Files          map[string]string
}

func effectsOf(r *client.Result) effects {
	stdout, stderr := r.Output()
	here := strings.NewReplacer("/dev/shm/.script/", "", "/workspace/", "")
	e := effects{here.Replace(string(stdout)), here.Replace(string(stderr)), *cmp.Or(r.ExitCode, new(-1)), map[string]string{}}
	for _, file := range r.Files {
		e.Files[file.Path] = string(file.Content)
	}
	return e
}

// runOutside runs a call as main.py, with no sandbox.
func runOutside(t *testing.T, python string, c call) effects {
	dir := t.TempDir()
	inputs := files{"main.py": string(c.source(t))}
	maps.Copy(inputs, c.Files)
	for path, content := range inputs {
		testkit.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o755))
		testkit.Check(t, os.WriteFile(filepath.Join(dir, path), []byte(content), 0o644))
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), python, "-B", "main.py")
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, strings.NewReader(c.Stdin), &stdout, &stderr
	cmd.Env = []string{"PATH=/usr/bin:/bin", "LANG=C.UTF-8", "HOME=" + t.TempDir()}
	for name, value := range c.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	here := strings.NewReplacer(dir+"/", "")
	e := effects{here.Replace(stdout.String()), here.Replace(stderr.String()), cmd.ProcessState.ExitCode(), map[string]string{}}
	testkit.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || !cmd.ProcessState.Exited() && strings.HasPrefix(path, "core") {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, path))
		if before, given := inputs[path]; !given || before != string(content) {
			e.Files[path] = string(content)
		}
		return err
	}))
	return e
}

// whole is all of a result that two servers must agree on.
type whole struct {
	Effects                effects
	Status                 client.Status
	Value, Displays, Error string
}

func allOf(r *client.Result) whole {
	return whole{effectsOf(r), r.Status, compact(r.Value), compact(r.Displays), compact(r.Error)}
}
