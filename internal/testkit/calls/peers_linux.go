package calls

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

// Compare names each field in which two structs differ.
func Compare[T any](t *testing.T, c Call, peer string, got, want T) {
	t.Helper()
	for field, value := range reflect.ValueOf(got).Fields() {
		ours, theirs := fmt.Sprint(value), fmt.Sprint(reflect.ValueOf(want).FieldByIndex(field.Index))
		if ours != theirs {
			t.Errorf("%s\n-> %s differs from that of %s\n got %.2000q\nwant %.2000q", c.Code, field.Name, peer, ours, theirs)
		}
	}
}

// Effects are all that a script leaves behind. A signal's exit code is -1.
type Effects struct {
	Stdout, Stderr string
	ExitCode       int
	Files          map[string]string
}

// EffectsOf takes them from a result.
func EffectsOf(r *client.Result) Effects {
	stdout, stderr := r.Output()
	here := strings.NewReplacer("/dev/shm/.script/", "", "/workspace/", "")
	e := Effects{here.Replace(string(stdout)), here.Replace(string(stderr)), *cmp.Or(r.ExitCode, new(-1)), map[string]string{}}
	for _, file := range r.Files {
		e.Files[file.Path] = string(file.Content)
	}
	return e
}

// RunOutside runs a call with no sandbox, as the script that ends a command.
func RunOutside(t *testing.T, c Call, command ...string) Effects {
	dir := t.TempDir()
	inputs := files{command[len(command)-1]: string(c.source(t))}
	maps.Copy(inputs, c.Files)
	for path, content := range inputs {
		testkit.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o755))
		testkit.Check(t, os.WriteFile(filepath.Join(dir, path), []byte(content), 0o644))
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), command[0], append(command[1:], c.Args...)...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, strings.NewReader(c.Stdin), &stdout, &stderr
	cmd.Env = []string{"PATH=/usr/bin:/bin", "LANG=C.UTF-8", "HOME=" + t.TempDir()}
	for name, value := range c.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	here := strings.NewReplacer(dir+"/", "")
	e := Effects{here.Replace(stdout.String()), here.Replace(stderr.String()), cmd.ProcessState.ExitCode(), map[string]string{}}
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

// Whole is all of a result that two servers must agree on.
type Whole struct {
	Effects                Effects
	Status                 client.Status
	Value, Displays, Error string
}

// AllOf takes that from a result.
func AllOf(r *client.Result) Whole {
	return Whole{EffectsOf(r), r.Status, compact(r.Value), compact(r.Displays), compact(r.Error)}
}
