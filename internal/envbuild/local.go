//go:build linux

package envbuild

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/net/html"

	"github.com/sealbox-dev/sealbox/internal/mirror"
)

// pip records the URL of a file that it is given. These hold nothing of the host, so like builds have like digests.
const (
	indexOrigin = "http://" + mirror.IndexHost
	folderPage  = "/folder/"
)

// localPackages are the user's own files, which pip finds on the index's host. Build code can ask for no others.
type localPackages struct {
	files  map[string]string // by path
	folder []string          // the links to those of a folder
}

// offerFile lists one of the user's files, and returns its link.
func (l *localPackages) offerFile(file string) string {
	link := &url.URL{Path: fmt.Sprintf("/local/%d/%s", len(l.files), filepath.Base(file))}
	l.files[link.Path] = file
	return link.EscapedPath()
}

// offerFolder lists a folder's wheels and source archives, and returns what to
// tell pip so that it installs them all.
func (l *localPackages) offerFolder(dir string) (arguments []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the folder of wheels: %w", err)
	}
	links := map[string][]string{}
	for _, entry := range entries {
		if project := projectOf(entry.Name()); project != "" && !entry.IsDir() {
			link := l.offerFile(filepath.Join(dir, entry.Name()))
			l.folder, links[project] = append(l.folder, link), append(links[project], link)
		}
	}
	if len(links) == 0 {
		return nil, fmt.Errorf("%s holds no wheels (.whl) or source archives (.tar.gz)", dir)
	}
	// Given a bare name, pip is content with whichever version the base has.
	for _, project := range slices.Sorted(maps.Keys(links)) {
		if len(links[project]) == 1 {
			arguments = append(arguments, indexOrigin+links[project][0])
		} else {
			arguments = append(arguments, "--upgrade", project)
		}
	}
	return arguments, nil
}

// projectOf returns the project that a package's file is named for, or "".
func projectOf(file string) string {
	var project string
	switch {
	case strings.HasSuffix(file, ".whl"):
		project, _, _ = strings.Cut(file, "-")
	case strings.HasSuffix(file, ".tar.gz"), strings.HasSuffix(file, ".zip"):
		project = file[:max(strings.LastIndex(file, "-"), 0)]
	}
	return mirror.Project(project)
}

// before serves them, and leaves all other paths to the index.
func (l *localPackages) before(index http.Handler, d *downloads) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		file, offered := l.files[r.URL.Path]
		switch {
		case r.URL.Path == folderPage:
			fmt.Fprintln(w, "<!DOCTYPE html>")
			for _, link := range l.folder {
				fmt.Fprintf(w, "<a href=\"%s\"></a>\n", html.EscapeString(link))
			}
		case offered:
			source, err := os.Open(file)
			if err == nil {
				defer source.Close()
				_, err = io.Copy(w, d.watch(r.Context(), source))
			}
			if err != nil {
				d.fail(err)
			}
		default:
			index.ServeHTTP(w, r)
		}
	})
}
