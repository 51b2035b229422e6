package environment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/internal/usertext"
)

// RecordFile is the name of the record in a named environment's folder.
const RecordFile = "environment.json"

const recordVersion = 1

// ErrNotFound means that no environment has the name asked for.
var ErrNotFound = errors.New("no such environment")

// Record is what is stored of a named environment.
type Record struct {
	Version int `json:"version"` // of this format; WriteRecord sets it
	// Python is the interpreter itself, never a shim: an absolute path, one
	// relative to the record's folder, or with Root the path inside the image.
	Python string `json:"python"`
	// Root is an unpacked image, absolute or relative to the record's folder.
	Root string `json:"root,omitempty"`
	// Base marks Python as that of a virtual environment which packages' own code
	// has had a hand in. It is the trusted interpreter that this was made from.
	// Nothing in such a folder has a say in what a guest sees of the host.
	Base string `json:"base,omitempty"`
	// Node is the Node.js to use in place of the first on a guest's PATH, and
	// NodeModules a folder of npm packages. Both are paths as Python is.
	Node        string `json:"node,omitempty"`
	NodeModules string `json:"node_modules,omitempty"`
	// PythonVersion is used where the files do not tell the whole version.
	PythonVersion string    `json:"python_version,omitempty"`
	Variables     []string  `json:"variables,omitempty"` // NAME=value
	Source        string    `json:"source,omitempty"`    // what it was made from, for people
	Created       time.Time `json:"created,omitzero"`
}

// CheckName refuses a name that an environment cannot have.
func CheckName(name string) error {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if name == "" || len(name) > 64 || strings.Trim(name, letters+"._-") != "" || strings.Trim(name[:1], letters) != "" {
		return fmt.Errorf("%.80q cannot name an environment: use up to 64 letters, digits, '.', '_' and '-', starting with a letter or digit", name)
	}
	return nil
}

// WriteRecord stores a record in a folder. A reader sees the old one or the new.
func WriteRecord(folder string, record Record) error {
	record.Version = recordVersion
	data, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	return replaceFile(filepath.Join(folder, RecordFile), append(data, '\n'), true)
}

// ReadRecord returns the record in a folder.
func ReadRecord(folder string) (Record, error) {
	var record Record
	file := filepath.Join(folder, RecordFile)
	data, err := os.ReadFile(file)
	if err != nil {
		return record, err
	}
	err = json.Unmarshal(usertext.Decode(data), &record)
	if record.Version > recordVersion {
		return record, fmt.Errorf("%s was written by a newer sealbox: upgrade, or create the environment again", file)
	}
	if err != nil || record.Version < 1 || record.Python == "" {
		return record, fmt.Errorf("%s is damaged: remove the environment and create it again", file)
	}
	return record, nil
}

// List returns the names of the environments in dir, in order.
func List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if _, err := os.Stat(filepath.Join(dir, entry.Name(), RecordFile)); err == nil && CheckName(entry.Name()) == nil {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// Load describes the environment recorded in dir/name, without running it.
func Load(dir, name string) (*Environment, error) {
	notFound := fmt.Errorf("%w as %.80q: `sealbox env list` shows them, and `sealbox env create` makes one", ErrNotFound, name)
	if CheckName(name) != nil {
		return nil, notFound
	}
	folder, err := filepath.Abs(filepath.Join(dir, name))
	if err != nil {
		return nil, err
	}
	file := filepath.Join(folder, RecordFile)
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		return nil, notFound
	}
	env, err := cached(filepath.Join(folder, ".cache"), []string{folder, os.Getenv("HOME")}, func() (*Environment, error) {
		was := stampOf(file)
		record, err := ReadRecord(folder)
		if err != nil {
			return nil, err
		}
		env, err := Describe(folder, record)
		if err != nil {
			return nil, fmt.Errorf("environment %s: %w", name, err)
		}
		env.stamps[file] = was
		return env, nil
	})
	if err != nil {
		return nil, err
	}
	env.Name = name
	env.reload = func(context.Context) (*Environment, error) { return Load(dir, name) }
	return env, nil
}

// Describe returns the nameless environment that a record in folder would
// stand for, without running it.
func Describe(folder string, record Record) (*Environment, error) {
	folder, err := filepath.Abs(folder)
	if err != nil {
		return nil, err
	}
	root := ""
	if record.Root != "" {
		if root, err = filepath.EvalSymlinks(absolute(folder, record.Root)); err != nil {
			return nil, err
		}
		folder = "/"
	}
	var env *Environment
	if python := absolute(folder, record.Python); root == "" && record.Base != "" {
		env, err = describeBuilt(python, absolute(folder, record.Base), record.PythonVersion, record.Variables)
	} else {
		env, err = describe(newFiles(root), python, record.PythonVersion, record.Variables)
	}
	if err != nil {
		return nil, err
	}
	return env, env.complete(absolute(folder, record.Node), absolute(folder, record.NodeModules))
}

// absolute leaves an empty name empty.
func absolute(folder, name string) string {
	switch {
	case name == "":
		return ""
	case filepath.IsAbs(name):
		return filepath.Clean(name)
	}
	return filepath.Join(folder, name)
}
