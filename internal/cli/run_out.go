package cli

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
)

// An outFolder is where --out saves. Names and contents are the guest's, so
// nothing is written outside it, through a link to a file, or as executable.
// A nil one saves nothing.
type outFolder struct {
	root   *os.Root
	list   io.Writer
	staged map[string]string // hidden files that await the result, by their paths in the workspace
}

// openOut is called before the code runs, so that no result is lost to a typo.
func openOut(dir string, list io.Writer) (*outFolder, error) {
	if dir == "" {
		return nil, nil
	}
	var root *os.Root
	err := os.MkdirAll(dir, 0o777)
	if err == nil {
		root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %s for --out: %w; name a folder that you can write", dir, cause(err))
	}
	return &outFolder{root, list, map[string]string{}}, nil
}

func (o *outFolder) close() {
	if o == nil {
		return
	}
	for _, hidden := range o.staged {
		_ = o.root.Remove(hidden)
	}
	o.root.Close()
}

// stage takes a file of any size as it comes, and hides it until save.
func (o *outFolder) stage(name string) (io.WriteCloser, error) {
	if earlier, ok := o.staged[name]; ok {
		_ = o.root.Remove(earlier)
	}
	o.staged[name] = ".sealbox-" + rand.Text()
	file, err := o.root.Create(o.staged[name])
	if err != nil {
		return nil, fmt.Errorf("cannot save %s in %s: %w", name, o.root.Name(), cause(err))
	}
	return file, nil
}

// save saves all that it can, and reports the first thing that it cannot.
func (o *outFolder) save(res *client.Result) error {
	if o == nil {
		return nil
	}
	var failures []error
	note := func(name string, err error) {
		if err != nil {
			failures = append(failures, fmt.Errorf("cannot save %s: %w", name, cause(err)))
		}
	}
	taken := map[string]bool{}
	for _, f := range res.Files {
		top, _, _ := strings.Cut(f.Path, "/")
		taken[strings.ToLower(top)] = true
		switch {
		case o.staged[f.Path] != "":
			note(f.Path, o.reveal(f.Path, f.Size))
		case f.Omitted:
			note(f.Path, fmt.Errorf("at %s it is past the server's limit of inline files", formatSize(f.Size)))
		default:
			note(f.Path, o.write(f.Path, f.Content))
		}
	}
	for i, bundle := range append(res.Displays[:len(res.Displays):len(res.Displays)], res.Value) {
		pattern, content := richest(bundle)
		if pattern == "" || (i == len(res.Displays) && !strings.HasPrefix(pattern, "figure")) {
			continue // Python does not show a script's last value, but a picture is worth keeping
		}
		n := 1
		for taken[fmt.Sprintf(pattern, n)] {
			n++
		}
		name := fmt.Sprintf(pattern, n)
		taken[name] = true
		note(name, o.write(name, content))
	}
	switch len(failures) {
	case 0:
		return nil
	case 1:
		return failures[0]
	}
	return fmt.Errorf("%w (and %d more)", failures[0], len(failures)-1)
}

func (o *outFolder) write(name string, content []byte) error {
	file, err := o.stage(name)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return o.reveal(name, int64(len(content)))
}

// reveal gives a staged file its name.
func (o *outFolder) reveal(name string, size int64) error {
	local, err := filepath.Localize(name)
	if err != nil {
		return errors.New("the name cannot be used on this system")
	}
	if strings.Contains("/"+strings.ToLower(name)+"/", "/.git/") {
		return errors.New("git would run commands that it finds there")
	}
	if err := o.root.MkdirAll(filepath.Dir(local), 0o777); err != nil {
		return err
	}
	if err := o.root.Rename(o.staged[name], local); err != nil {
		return err
	}
	delete(o.staged, name)
	fmt.Fprintf(o.list, "sealbox: saved %s (%s)\n", printable(filepath.Join(o.root.Name(), local)), formatSize(size))
	return nil
}

// richest picks the form of a display to save, and the pattern of its name.
func richest(bundle client.Bundle) (pattern string, content []byte) {
	for _, form := range []struct {
		mimeType, pattern string
		binary            bool
	}{
		{"image/png", "figure-%d.png", true},
		{"image/jpeg", "figure-%d.jpg", true},
		{"image/gif", "figure-%d.gif", true},
		{"image/svg+xml", "figure-%d.svg", false},
		{"application/pdf", "figure-%d.pdf", true},
		{"application/vnd.plotly.v1+json", "figure-%d.plotly.json", false},
		{"text/html", "display-%d.html", false},
		{"text/markdown", "display-%d.md", false},
		{"text/latex", "display-%d.tex", false},
		{"application/json", "display-%d.json", false},
		{"text/plain", "display-%d.txt", false},
	} {
		text, isText := bundle.Text(form.mimeType)
		switch {
		case strings.HasSuffix(form.mimeType, "json") && bundle[form.mimeType] != nil:
			return form.pattern, bundle[form.mimeType]
		case isText && !form.binary:
			return form.pattern, []byte(text)
		case isText:
			if content, err := base64.StdEncoding.DecodeString(text); err == nil {
				return form.pattern, content
			}
		}
	}
	return "", nil
}
