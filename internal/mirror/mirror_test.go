package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/egress"
)

// A rig is a mirror whose every connection, to whatever address, leads to one server on loopback.
type rig struct {
	url string

	mu                   sync.Mutex
	asked, dialed, fails []string
}

func (r *rig) note(list *[]string, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, text)
}

func (r *rig) seen(list *[]string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(*list, "\n")
}

func newRig(t *testing.T, f *format, upstream http.HandlerFunc, adjust ...func(*egress.Config)) *rig {
	t.Helper()
	r := &rig{}
	world := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, asked *http.Request) {
		_, password, _ := asked.BasicAuth()
		r.note(&r.asked, strings.TrimSpace(fmt.Sprint(asked.Method, " ", asked.Host, asked.RequestURI, " ", password, asked.Referer(), asked.Header.Get("Range"))))
		upstream(w, asked)
	}))
	t.Cleanup(world.Close)
	out := &egress.Config{
		Proxy: func(*url.URL) (*url.URL, error) { return nil, nil },
		Own:   func() ([]net.Addr, error) { return nil, nil },
		Lookup: func(_ context.Context, host string) ([]netip.Addr, error) {
			if address, known := map[string]string{"source.test": "10.0.0.1", "private.test": "10.0.0.2", "public.test": "8.0.0.1"}[host]; known {
				return []netip.Addr{netip.MustParseAddr(address)}, nil
			}
			return nil, errors.New("no such host")
		},
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			r.note(&r.dialed, address)
			return new(net.Dialer).DialContext(ctx, "tcp", world.Listener.Addr().String())
		},
	}
	for _, change := range adjust {
		change(out)
	}
	m, err := newMirror(f, "http://ci:sesame@source.test/t0ken", out)
	if err != nil {
		t.Fatal(err)
	}
	m.Failed = func(_ *http.Request, err error) { r.note(&r.fails, err.Error()) }
	front := httptest.NewServer(m)
	t.Cleanup(front.Close)
	r.url = front.URL
	return r
}

// send returns a status and a body, or "broken". No reply or failure may hold a secret of the source's.
func (r *rig) send(t *testing.T, method, target string) string {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), method, r.url+target, nil)
	request.Header.Set("Range", "bytes=1-")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "broken"
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if told := fmt.Sprint(response.Header, string(body), r.seen(&r.fails)); strings.Contains(told, "sesame") || strings.Contains(told, "t0ken") {
		t.Errorf("%s gave a secret away: %.600s", target, told)
	}
	if err != nil {
		return "broken"
	}
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func want(t *testing.T, got, wanted string) {
	t.Helper()
	if got != wanted {
		t.Errorf("got  %.900q\nwant %.900q", got, wanted)
	}
}

func (r *rig) wantStatus(t *testing.T, status, method string, targets ...string) {
	t.Helper()
	for _, target := range targets {
		if got := r.send(t, method, target); !strings.HasPrefix(got, status) {
			t.Errorf("%s %s: got %.200q, want %s", method, target, got, status)
		}
	}
}

// listing has one page for every package, and gives a file its own name.
func listing(page string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch to := r.URL.Query().Get("to"); {
		case to != "":
			http.Redirect(w, r, to, http.StatusFound)
		case path.Ext(r.URL.Path) == "":
			fmt.Fprint(w, page)
		default:
			fmt.Fprint(w, path.Base(r.URL.Path))
		}
	}
}

func TestTheIndexServesOnlyPagesAndWhatTheyList(t *testing.T) {
	r := newRig(t, &pypi, listing(`<a href="file:///etc/passwd">a</a><a href="http://source.test/t0ken/b.whl" title="sesame">t0ken</a>
		<a href="a-1+x.whl?key=sesame#sha256=00" data-requires-python="&gt;=3.9" data-core-metadata="true">a</a>`))
	r.wantStatus(t, "404", "GET", "/", "/simple/", "/simple/../admin/", "/simple/%2e%2e/", "/simple/a/b/", "/simple/a%3Fb/", "/simple/a%0A", "/files/a/", "/files/a/../b.whl", "/etc/passwd")
	for _, method := range []string{"POST", "PUT", "DELETE", "PATCH", "OPTIONS"} {
		r.wantStatus(t, "405", method, "/simple/a/", "/files/a/b.whl")
	}
	want(t, r.seen(&r.asked), "")
	// No page has been read, as after a restart.
	want(t, r.send(t, "GET", "/files/a/a-1%2Bx.whl?mine"), "200 a-1+x.whl")
	want(t, r.seen(&r.asked), "GET source.test/t0ken/a/ sesame\nGET source.test/t0ken/a/a-1+x.whl?key=sesame sesame")
	want(t, r.send(t, "GET", "/simple/A_.b/?mine"), "200 <!DOCTYPE html>\n<html><body>\n"+`<a href="/files/a-b/b.whl">b.whl</a>`+"\n"+
		`<a data-requires-python="&gt;=3.9" data-core-metadata="true" href="/files/a-b/a-1+x.whl#sha256=00">a-1+x.whl</a>`+"\n</body></html>\n")
	want(t, r.send(t, "GET", "/files/a/a-1+x.whl.metadata"), "200 a-1+x.whl.metadata")
	want(t, r.send(t, "HEAD", "/files/a/b.whl"), "200 ")
	r.wantStatus(t, "404", "GET", "/files/a/mine.whl", "/files/a/b.whl.metadata", "/files/a/passwd")
	if asked := r.seen(&r.asked); strings.Contains(asked, "mine") {
		t.Errorf("the guest's words were passed on:\n%s", asked)
	}
}

func TestTheRegistryServesOnlyPagesAndWhatTheyList(t *testing.T) {
	r := newRig(t, &npm, listing(`{"readme": {"a": ["t0ken"]}, "dist-tags": {"latest": "1.0.0"}, "versions": {
		"1.0.0": {"_resolved": "t0ken", "os": ["linux"], "dist": {"tarball": "/t0ken/0.tgz", "shasum": "00", "attestations": {"url": "t0ken"}}},
		"2.0.0": {"dist": {"tarball": "file:///etc/passwd"}}, "3\"/": {"dist": {"tarball": "/3.tgz"}}, "4.0.0": null}}`))
	r.wantStatus(t, "404", "GET", "/", "/../0.tgz", "/..", "/@a/..", "/-/whoami", "/-/v1/search", "/a/1.0.0", "/a%3Fwrite=true")
	r.wantStatus(t, "405", "PUT", "/a", "/-/user/org.couchdb.user:a")
	r.wantStatus(t, "405", "POST", "/-/npm/v1/security/advisories/bulk")
	want(t, r.seen(&r.asked), "")
	want(t, r.send(t, "GET", "/@s/a/-/a-1.0.0.tgz?write=true"), "200 0.tgz")
	want(t, r.seen(&r.asked), "GET source.test/t0ken/@s%2Fa sesame\nGET source.test/t0ken/0.tgz sesame")
	want(t, r.send(t, "GET", "/@s%2fa"), `200 {"name":"@s/a","versions":{"1.0.0":{"dist":{"tarball":"http://npm.sealbox.internal/@s/a/-/a-1.0.0.tgz","shasum":"00"},"os":["linux"]}`+
		"\n"+`},"dist-tags":{"latest": "1.0.0"}}`)
	r.wantStatus(t, "404", "GET", "/a/-/a-2.0.0.tgz", "/a/-/0.tgz")
}

const elsewhere = `<a href="http://public.test/public.whl"><a href="moved.whl?to=http://public.test/moved.whl"><a href="http://private.test/private.whl">
	<a href="inward.whl?to=http://private.test/a.whl"><a href="http://source.test:81/port.whl"><a href="http://10.0.0.3/address.whl">`

func TestOtherHostsAreCheckedAndGetNoCredentials(t *testing.T) {
	r := newRig(t, &pypi, listing(elsewhere))
	r.wantStatus(t, "200", "GET", "/files/a/public.whl", "/files/a/moved.whl")
	r.wantStatus(t, "403", "GET", "/files/a/private.whl", "/files/a/inward.whl", "/files/a/port.whl", "/files/a/address.whl")
	want(t, strings.Join(regexp.MustCompile(`GET public.*`).FindAllString(r.seen(&r.asked), -1), ","), "GET public.test/public.whl,GET public.test/moved.whl")
	want(t, fmt.Sprint(slices.Compact(slices.Sorted(strings.SplitSeq(r.seen(&r.dialed), "\n")))), "[8.0.0.1:80 source.test:80]")

	r = newRig(t, &pypi, listing(elsewhere), func(c *egress.Config) {
		c.Resolve = map[egress.Target]string{{Host: "private.test", Port: 80}: "10.0.0.9:8"}
	})
	want(t, r.send(t, "GET", "/files/a/private.whl"), "200 private.whl")

	r = newRig(t, &pypi, listing(elsewhere), func(c *egress.Config) {
		c.Proxy = func(*url.URL) (*url.URL, error) { return url.Parse("http://proxy.test:3128") }
	})
	r.wantStatus(t, "403", "GET", "/files/a/private.whl", "/files/a/address.whl")
	want(t, fmt.Sprint(slices.Compact(strings.Split(r.seen(&r.dialed), "\n"))), "[proxy.test:3128]")
}

func TestAFailureIsToldAndNeverLooksWhole(t *testing.T) {
	for status, upstream := range map[string]http.HandlerFunc{
		"403": func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.URL.Path, http.StatusUnauthorized) },
		"503": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.Path, http.StatusFound) },
		"broken": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "99999")
			fmt.Fprint(w, strings.Repeat(`<a href="a.whl">`, 999))
		},
	} {
		r := newRig(t, &pypi, upstream)
		if r.wantStatus(t, status, "GET", "/simple/a/"); !strings.HasPrefix(r.seen(&r.fails), "cannot read the package index at source.test: ") {
			t.Errorf("%s: it told %q", status, r.seen(&r.fails))
		}
	}
	for _, page := range []string{"", "[]", `{"versions": {`, `{"versions": {}`, `{"a": [`} {
		newRig(t, &npm, listing(page)).wantStatus(t, "503", "GET", "/a")
	}
	if _, err := (Sources{Index: "http://ci:sesame@a:b/"}).PyPI(&egress.Config{}); err == nil || strings.Contains(err.Error(), "sesame") {
		t.Errorf("got %v", err)
	}
}

func TestLittleOfAPageIsHeld(t *testing.T) {
	huge := strings.Repeat("a", 2<<20)
	newRig(t, &pypi, listing(`<a title="`+huge+`">`)).wantStatus(t, "503", "GET", "/simple/a/")
	newRig(t, &npm, listing(`{"versions": {"1": {"a": "`+huge+`"}}}`)).wantStatus(t, "503", "GET", "/a")
	newRig(t, &npm, listing(`{"a": `+strings.Repeat("[", 200)+strings.Repeat("]", 200)+`}`)).wantStatus(t, "503", "GET", "/a")

	const entries = 4000
	held := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for f, page := range map[*format]string{
		&pypi: strings.Repeat(`<a href="a.whl" data-yanked="`+huge[:2000]+`">`, entries),
		&npm:  `{"versions": {` + strings.Repeat(`"1": {"a": "`+huge[:2000]+`", "dist": {"tarball": "a.tgz"}},`, entries) + `"2": {}}}`,
	} {
		before, grown, files := held(), int64(0), 0
		err := f.rewrite(io.Discard, strings.NewReader(page), "a", &url.URL{Scheme: "http", Host: "source.test"}, func(string, *url.URL) error {
			if files++; files == entries {
				grown = held() - before
			}
			return nil
		})
		if err != nil || files != entries || grown > f.service.RequestBytes {
			t.Errorf("%s: %v, with %d files and %d more bytes", f.noun, err, files, grown)
		}
	}
}

// FuzzPaths checks that whatever a guest asks for leads to one name directly below the source.
func FuzzPaths(f *testing.F) {
	for _, seed := range []string{"/simple/A.b/", "/files/a/a-1.whl", "/@s/a/-/a-1.0.0.tgz", "/a", "/simple/../", "/@a/..", "/a\n"} {
		f.Add(seed)
	}
	source, below := &url.URL{Scheme: "https", Host: "source.test", Path: "/root"}, regexp.MustCompile(`^https://source\.test/root/(@\w[\w.-]*%2F[\w.-]*\w|\w[\w.-]*/?)$`)
	f.Fuzz(func(t *testing.T, asked string) {
		for _, kind := range []*format{&pypi, &npm} {
			name, file, valid := kind.parse(asked)
			if address := source.JoinPath(kind.pagePath(name)).String(); valid && (!below.MatchString(address) || len(name) > 430 || strings.ContainsAny(file, "/?%\n")) {
				t.Errorf("%q leads to %s and %q", asked, address, file)
			}
		}
	})
}
