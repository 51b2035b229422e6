package cli

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// An input is a local file, and its path in a workspace.
type input struct{ local, path string }

// listInputs expands the values of --file. A path below the current folder is
// kept, so that code opens the file as it would outside; any other keeps its
// last element. A folder stands for the regular files below it.
func listInputs(names []string) ([]input, error) {
	var inputs []input
	seen := map[string]string{}
	for _, name := range names {
		found, err := expandInput(name)
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w; check the path", name, cause(err))
		}
		for _, in := range found {
			if other, taken := seen[in.path]; !taken {
				inputs = append(inputs, in)
				seen[in.path] = in.local
			} else if !sameFile(other, in.local) {
				return nil, fmt.Errorf("%s and %s would both be %s in the workspace; rename one", other, in.local, in.path)
			}
		}
	}
	return inputs, nil
}

func expandInput(name string) (found []input, err error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	inside := filepath.Clean(name)
	if !filepath.IsLocal(inside) {
		absolute, err := filepath.Abs(name)
		if err != nil {
			return nil, err
		}
		inside = filepath.Base(absolute)
	}
	inside = filepath.ToSlash(inside)
	if !info.IsDir() {
		return []input{{name, inside}}, nil
	}
	// Links below a folder are left out: they may lead to what was not meant to be sent.
	err = fs.WalkDir(os.DirFS(name), ".", func(below string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			found = append(found, input{filepath.Join(name, below), path.Join(inside, below)})
		}
		return err
	})
	return found, err
}

// digestFile hashes a file that the user named, or stdin for "-".
func digestFile(name string) (string, error) {
	file, err := openInput(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return "", fmt.Errorf("cannot read %s: %w; name a file", name, cause(err))
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
