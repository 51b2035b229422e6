package environment

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Default is the name of the environment that Find returns.
const Default = "default"

const choosePython = "install Python 3.10 or later, or name one with --python PATH"

// Find describes the Python at a path or, if python is empty, the python3 on
// PATH. The path may also be a command's name, or the folder of a virtual
// environment or a conda prefix. That Python is started once, to see through a
// shim, and not again while cacheDir has an answer that still holds.
func Find(ctx context.Context, python, cacheDir string) (*Environment, error) {
	command, err := locateCommand(python)
	if err != nil {
		return nil, err
	}
	key, choices := shimChoices(command)
	env, err := cached(cacheDir, key, func() (*Environment, error) {
		files := newFiles("")
		for _, choice := range choices {
			files.stamps.take(choice)
		}
		files.watch(command)
		executable, version, err := ask(ctx, command)
		if err != nil {
			return nil, err
		}
		env, err := describe(files, executable, version, nil)
		if err != nil {
			return nil, err
		}
		return env, env.complete("", "")
	})
	if err != nil {
		return nil, err
	}
	env.Name = Default
	env.reload = func(ctx context.Context) (*Environment, error) { return Find(ctx, command, cacheDir) }
	return env, nil
}

func locateCommand(python string) (string, error) {
	if python == "" {
		found, err := exec.LookPath("python3")
		if err != nil {
			return "", errors.New("no python3 on PATH: " + choosePython)
		}
		return filepath.Abs(found)
	}
	found, err := exec.LookPath(python)
	for _, inside := range []string{"bin/python3", "bin/python"} {
		if err == nil {
			break
		}
		if path, insideErr := exec.LookPath(filepath.Join(python, inside)); insideErr == nil {
			found, err = path, nil
		}
	}
	switch {
	case err == nil:
		return filepath.Abs(found)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("no Python at %q: %s", python, choosePython)
	default:
		return "", fmt.Errorf("%q is not a program that this user can run: %s", python, choosePython)
	}
}

// shimChoices returns all by which pyenv, asdf and mise choose a Python: a key
// for the cache, and the files to watch.
func shimChoices(command string) (key, files []string) {
	key = []string{command}
	for _, name := range []string{
		"PATH", "HOME", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX",
		"PYENV_VERSION", "PYENV_DIR", "ASDF_PYTHON_VERSION", "MISE_PYTHON_VERSION", "MISE_ENV",
	} {
		key = append(key, os.Getenv(name))
	}
	cwd, _ := os.Getwd()
	for _, folder := range []string{os.Getenv("PYENV_DIR"), cwd} {
		for ; filepath.IsAbs(folder); folder = filepath.Dir(folder) {
			for _, name := range []string{".python-version", ".tool-versions", "mise.toml", ".mise.toml"} {
				if file := filepath.Join(folder, name); stampOf(file) != (stamp{}) {
					files = append(files, file)
				}
			}
			if folder == filepath.Dir(folder) {
				break
			}
		}
	}
	key = append(key, files...)
	if shims := filepath.Dir(command); filepath.Base(shims) == "shims" {
		home, _ := os.UserHomeDir()
		files = append(files,
			filepath.Join(shims, "..", "version"), filepath.Join(shims, "..", "versions"),
			filepath.Join(home, ".tool-versions"), filepath.Join(home, ".config", "mise", "config.toml"))
	}
	return key, files
}

// question suits Python 2 too, so that it can be told that it is too old.
const question = `import sys; sys.stdout.write("\0".join(["", "%d.%d.%d" % sys.version_info[:3], sys.executable, ""]))`

// ask learns which interpreter a command starts.
func ask(ctx context.Context, command string) (executable, version string, err error) {
	limited, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	// Without the site module, no package's start-up code runs on the host.
	cmd := exec.CommandContext(limited, command, "-E", "-S", "-c", question)
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return "", "", ctx.Err()
	}
	if err != nil {
		said, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
		if said == "" {
			said = err.Error()
		}
		return "", "", fmt.Errorf("%s does not start as Python (%.200q): %s", command, said, choosePython)
	}
	fields := strings.Split(string(out), "\x00")
	if len(fields) != 4 || !filepath.IsAbs(fields[2]) {
		return "", "", fmt.Errorf("%s is not Python: %s", command, choosePython)
	}
	return filepath.Clean(fields[2]), fields[1], checkVersion(command, fields[1])
}

func checkVersion(python, version string) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major != 3 || minor < 10 {
		return fmt.Errorf("%s is Python %s, which is too old: %s", python, version, choosePython)
	}
	return nil
}
