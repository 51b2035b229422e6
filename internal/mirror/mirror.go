// Package mirror serves a package index and an npm registry to guests, as the
// rules @pypi and @npm of the way out.
//
// A guest can ask for a package's page, and for a file that the page lists. It
// names the file, and the page is read again to find its address. So nothing is
// remembered, links in lock files stay good, and no address reaches a guest.
package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"

	"github.com/sealbox-dev/sealbox/internal/egress"
)

// Errors of reading wrap one of these. They name a host, and no more of a URL, as that may hold a secret.
var (
	ErrIndex    = errors.New("cannot read the package index")
	ErrRegistry = errors.New("cannot read the npm registry")
)

var errNotListed = errors.New("not found")

const (
	maxPageBytes = 128 << 20
	maxRedirects = 10
)

// Sources are the operator's URLs, with user:password@ if they need it. An empty one is that of the tool's own variable, or the public one.
type Sources struct{ Index, Registry string }

// Services returns one for each of the two rules that the way out allows.
func (s Sources) Services(out *egress.Config) (map[string]egress.Service, error) {
	services := map[string]egress.Service{}
	for rule, open := range map[string]func(*egress.Config) (*Mirror, error){egress.PyPI: s.PyPI, egress.NPM: s.NPM} {
		if out.Allow.Covers(egress.Rule{Host: rule}) {
			m, err := open(out)
			if err != nil {
				return nil, err
			}
			services[rule] = m.Service()
		}
	}
	return services, nil
}

// PyPI returns the mirror of the index.
func (s Sources) PyPI(out *egress.Config) (*Mirror, error) {
	return newMirror(&pypi, cmp.Or(s.Index, os.Getenv("PIP_INDEX_URL"), "https://pypi.org/simple"), out)
}

// NPM returns the mirror of the registry.
func (s Sources) NPM(out *egress.Config) (*Mirror, error) {
	return newMirror(&npm, cmp.Or(s.Registry, os.Getenv("NPM_CONFIG_REGISTRY"), os.Getenv("npm_config_registry"), "https://registry.npmjs.org"), out)
}

// A format is how one kind of source names and lists its packages.
type format struct {
	noun      string
	errRead   error
	service   egress.Service
	accept    string // asked of the source, for a page
	mediaType string // of the page that a guest gets

	// parse returns the package that a guest's path names, and the file unless it is the page's.
	parse    func(path string) (name, file string, valid bool)
	pagePath func(name string) string
	// rewrite copies a page, with links to the mirror. It tells listed of each file, and stops at that one's error.
	rewrite func(to io.Writer, page io.Reader, name string, base *url.URL, listed func(file string, address *url.URL) error) error
}

// A Mirror is a source as a guest sees it. It is safe for concurrent use.
type Mirror struct {
	Transport http.RoundTripper
	// Watch may be nil. Each file is read through what it returns.
	Watch func(context.Context, io.Reader) io.Reader
	// Failed is told why the source gave no good answer to a request.
	Failed func(*http.Request, error)

	*format
	source *url.URL
}

func newMirror(f *format, address string, out *egress.Config) (*Mirror, error) {
	source, err := url.Parse(address)
	if err != nil || !isWeb(source) {
		return nil, fmt.Errorf("the %s must be a URL that starts with https:// or http://", f.noun) // the cause would quote it
	}
	return &Mirror{Transport: out.Transport(source), Failed: egress.ServiceFailed, format: f, source: source}, nil
}

// Service is the mirror as a part of the way out.
func (m *Mirror) Service() egress.Service {
	service := m.service
	service.Handler = m
	return service
}

func (m *Mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "sealbox: the "+m.noun+" can only be read", http.StatusMethodNotAllowed)
		return
	}
	name, file, valid := m.parse(r.URL.Path)
	reply, err := &reply{ResponseWriter: w}, errNotListed
	switch {
	case valid && file == "":
		w.Header().Set("Content-Type", m.mediaType)
		err = m.readPage(r.Context(), name, reply, func(string, *url.URL) error { return nil })
	case valid:
		err = m.serveFile(r, name, file, reply)
	}
	if err != nil && !errors.Is(err, errNotListed) && !reply.broken && r.Context().Err() == nil {
		m.Failed(r, err)
	}
	switch status, refused := errors.AsType[statusError](err); {
	case err == nil:
	case reply.begun:
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	case errors.Is(err, errNotListed):
		http.Error(w, "sealbox: the "+m.noun+" does not list this", http.StatusNotFound)
	case errors.Is(err, egress.ErrForbidden), refused && (status == http.StatusUnauthorized || status == http.StatusForbidden):
		http.Error(w, "sealbox: the server may not read this from the "+m.noun, http.StatusForbidden)
	default: // installers try again after this one
		http.Error(w, "sealbox: "+m.errRead.Error(), http.StatusServiceUnavailable)
	}
}

// A reply knows whether an error can still be sent, and whether one is the guest's doing.
type reply struct {
	http.ResponseWriter
	begun, broken bool
}

func (r *reply) Write(p []byte) (int, error) {
	n, err := r.ResponseWriter.Write(p)
	r.begun, r.broken = true, err != nil
	return n, err
}

func (m *Mirror) readPage(ctx context.Context, name string, to io.Writer, listed func(string, *url.URL) error) error {
	page, address, err := m.get(ctx, m.source.JoinPath(m.pagePath(name)), http.Header{"Accept": {m.accept}})
	if err != nil {
		return err
	}
	defer page.Body.Close()
	// A short request can have a long page read, of which the guest is sent nothing.
	body := &io.LimitedReader{R: page.Body, N: maxPageBytes + 1}
	defer func() { egress.Spend(ctx, maxPageBytes+1-body.N) }()
	if err := m.rewrite(to, http.MaxBytesReader(nil, io.NopCloser(body), maxPageBytes), name, address, listed); err != nil {
		return m.unreadable(address, err)
	}
	return nil
}

var errFound = errors.New("the file was found")

func (m *Mirror) serveFile(r *http.Request, name, file string, to http.ResponseWriter) error {
	var address *url.URL
	err := m.readPage(r.Context(), name, io.Discard, func(listed string, at *url.URL) error {
		if listed != file {
			return nil
		}
		address = at
		return errFound
	})
	if address == nil {
		return cmp.Or(err, errNotListed)
	}
	// Some hosts call a .tar.gz an encoding, and it must not be unpacked on the way.
	response, address, err := m.get(r.Context(), address, http.Header{"Accept-Encoding": {"identity"}})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	to.Header().Set("Content-Type", "application/octet-stream")
	if response.ContentLength >= 0 {
		to.Header().Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	}
	if r.Method == http.MethodHead {
		return nil
	}
	content := io.Reader(response.Body)
	if m.Watch != nil {
		content = m.Watch(r.Context(), content)
	}
	if _, err := io.Copy(to, content); err != nil {
		return m.unreadable(address, err)
	}
	return nil
}
