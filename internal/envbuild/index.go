//go:build linux

package envbuild

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/html"
)

// DefaultIndex is where packages come from when no other index is named.
const DefaultIndex = "https://pypi.org/simple"

const maxPageBytes = 64 << 20

var errNotListed = errors.New("not found")

var projectName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$`) })

// A mirror is the package index as pip sees it from inside a sandbox. Build
// code can ask it anything, so it serves two kinds of path and no others: a
// project's page, and a file that such a page or the user has listed.
type mirror struct {
	index    *url.URL // nil with no network
	client   *http.Client
	accept   string // the media type of its pages
	errRead  error  // for an index that cannot be read
	maxBytes int64
	watch    func(context.Context, io.Reader) io.Reader

	folder  []string            // the links to a local folder's packages
	local   map[string]string   // by link
	remote  map[string]*url.URL // by link
	fetched int64
}

const folderPage = "/folder/"

func (b *builder) newMirror(accept string, errRead error) *mirror {
	return &mirror{
		client: &http.Client{Transport: b.transport()}, accept: accept, errRead: errRead, maxBytes: b.MaxBytes, watch: b.watch,
		local: map[string]string{}, remote: map[string]*url.URL{},
	}
}

func (m *mirror) newLink(file string) string {
	return fmt.Sprintf("/files/%d/%s", len(m.local)+len(m.remote), file)
}

// offerFile lists one of the user's files, and returns its link.
func (m *mirror) offerFile(file string) string {
	link := m.newLink(filepath.Base(file))
	m.local[link] = file
	return escapeLink(link)
}

func escapeLink(link string) string { return (&url.URL{Path: link}).EscapedPath() }

// offerFolder lists a folder's wheels and source archives, and returns what to
// tell pip so that it installs them all.
func (m *mirror) offerFolder(dir string) (arguments []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the folder of wheels: %w", err)
	}
	links := map[string][]string{}
	for _, entry := range entries {
		if project := projectOf(entry.Name()); project != "" && !entry.IsDir() {
			project = strings.ToLower(strings.NewReplacer("_", "-", ".", "-").Replace(project))
			link := m.offerFile(filepath.Join(dir, entry.Name()))
			m.folder, links[project] = append(m.folder, link), append(links[project], link)
		}
	}
	if len(links) == 0 {
		return nil, fmt.Errorf("%s holds no wheels (.whl) or source archives (.tar.gz)", dir)
	}
	// Given a bare name, pip is content with whichever version the base has.
	for _, project := range slices.Sorted(maps.Keys(links)) {
		if len(links[project]) == 1 {
			arguments = append(arguments, relay+links[project][0])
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
	if !projectName().MatchString(project) {
		return ""
	}
	return project
}

// serve writes what a path holds, or returns errNotListed.
func (m *mirror) serve(ctx context.Context, link string, to io.Writer) error {
	if link == folderPage {
		var page strings.Builder
		for _, link := range m.folder {
			fmt.Fprintf(&page, "<a href=\"%s\"></a>\n", html.EscapeString(link))
		}
		return writePage(to, page.String())
	}
	if file, ok := m.local[link]; ok {
		source, err := os.Open(file)
		if err != nil {
			return err
		}
		defer source.Close()
		return m.copy(ctx, to, source)
	}
	if address, ok := m.remote[link]; ok {
		return m.download(ctx, address, to)
	}
	project, ok := strings.CutPrefix(strings.TrimSuffix(link, "/"), "/simple/")
	if !ok || m.index == nil || !projectName().MatchString(project) {
		return errNotListed
	}
	return m.get(ctx, m.index.JoinPath(project+"/"), func(body io.Reader, base *url.URL) error {
		page, err := m.rewrite(http.MaxBytesReader(nil, io.NopCloser(body), maxPageBytes), base)
		if err != nil {
			return err
		}
		return writePage(to, page)
	})
}

func writePage(to io.Writer, links string) error {
	_, err := io.WriteString(to, "<!DOCTYPE html>\n<html><body>\n"+links+"</body></html>\n")
	return err
}

func (m *mirror) download(ctx context.Context, address *url.URL, to io.Writer) error {
	return m.get(ctx, address, func(body io.Reader, _ *url.URL) error { return m.copy(ctx, to, body) })
}

func (m *mirror) copy(ctx context.Context, to io.Writer, from io.Reader) error {
	n, err := io.Copy(to, io.LimitReader(m.watch(ctx, from), m.maxBytes-m.fetched+1))
	if m.fetched += n; m.fetched > m.maxBytes {
		return fmt.Errorf("%w: its packages come to more than %s", ErrTooLarge, size(m.maxBytes))
	}
	return err
}

func (m *mirror) get(ctx context.Context, address *url.URL, read func(body io.Reader, base *url.URL) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", m.accept+", */*;q=0.1")
	if user := m.index.User; user != nil && address.Host == m.index.Host && address.Scheme == m.index.Scheme {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	response, err := m.client.Do(request)
	if err != nil {
		return fmt.Errorf("%w at %s: %w", m.errRead, address.Host, errors.Unwrap(err))
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return read(response.Body, response.Request.URL)
	case http.StatusNotFound:
		return errNotListed
	}
	return fmt.Errorf("%w at %s: status %d for %q", m.errRead, address.Host, response.StatusCode, address.Path)
}

// rewrite turns a project's page into links to this mirror, keeping the
// digests and what pip needs to choose a version.
func (m *mirror) rewrite(source io.Reader, base *url.URL) (string, error) {
	var page strings.Builder
	for tokens := html.NewTokenizer(source); ; {
		if tokens.Next() == html.ErrorToken {
			if errors.Is(tokens.Err(), io.EOF) {
				return page.String(), nil
			}
			return "", fmt.Errorf("%w at %s: %w", ErrIndex, base.Host, tokens.Err())
		}
		token := tokens.Token()
		if token.Data != "a" {
			continue
		}
		anchor := html.Token{Type: html.StartTagToken, Data: "a"}
		for _, attribute := range token.Attr {
			switch attribute.Key {
			case "data-requires-python", "data-yanked":
				anchor.Attr = append(anchor.Attr, attribute)
			case "href":
				if address, err := base.Parse(attribute.Val); err == nil && isWeb(address) {
					link := m.newLink(path.Base(address.Path))
					m.remote[link] = address
					attribute.Val = (&url.URL{Path: link, Fragment: address.Fragment}).String()
					anchor.Attr = append(anchor.Attr, attribute)
				}
			}
		}
		if len(anchor.Attr) > 0 {
			page.WriteString(anchor.String() + "</a>\n")
		}
	}
}

func isWeb(address *url.URL) bool {
	return address.Host != "" && (address.Scheme == "https" || address.Scheme == "http")
}
