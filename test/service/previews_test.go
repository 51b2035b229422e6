package service

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// A visitor sends requests for a preview's host to a server, with no token.
type visitor struct {
	server       *testkit.Server
	host         string
	link, cookie string // the link from its path on
}

func (s site) preview(t *testing.T, port int, seconds int64) *visitor {
	t.Helper()
	made := testkit.Must(s.client().CreatePreview(t.Context(), s.id, client.PreviewRequest{Port: port, TTLSeconds: seconds}))
	link := testkit.Must(url.Parse(made.URL))
	return &visitor{server: s.server, host: link.Host, link: link.RequestURI()}
}

func (v *visitor) request(t *testing.T, line string, headers ...string) *http.Request {
	request := caller{server: v.server}.request(t, line, nil, headers...)
	if request.Host = v.host; v.cookie != "" {
		request.Header.Set("Cookie", v.cookie)
	}
	return request
}

func (v *visitor) send(t *testing.T, line string, headers ...string) reply {
	t.Helper()
	response, err := web.Do(v.request(t, line, headers...))
	return whole(t, response, err)
}

// enter opens the link as a browser does, and keeps the first cookie.
func (v *visitor) enter(t *testing.T, headers ...string) reply {
	t.Helper()
	got := v.send(t, "GET "+v.link, append(headers, "Accept", "text/html")...)
	if v.cookie, _, _ = strings.Cut(got.header.Get("Set-Cookie"), ";"); got.status != 303 || got.header.Get("Location") != "//"+v.host+"/" {
		t.Fatalf("got %v with %v", got, got.header)
	}
	return got
}

func TestALinkOpensOnePort(t *testing.T) {
	t.Parallel()
	s := tenant(t, shared(t)).as("alice").site(t)
	v := s.preview(t, 8000, 0)
	if want := "8000-" + s.id + ".localhost:" + testkit.Must(url.Parse(s.server.URL)).Port(); v.host != want {
		t.Errorf("its host is %s, not %s", v.host, want)
	}
	if got := v.send(t, "GET /", "Authorization", "Bearer "+s.token); got.status != 403 || !strings.Contains(got.body, "preview link") {
		t.Errorf("with no link: %v", got)
	}
	// A program needs no cookie.
	if got := decode[echoed](t, v.send(t, "POST /x"+v.link[1:]+"&a=b"), 200); got.Path != "/x?a=b" {
		t.Errorf("the guest got %+v", got)
	}
	cookies := v.enter(t, "X-Forwarded-Proto", "https").header.Values("Set-Cookie")
	if len(cookies) != 1 || !strings.HasPrefix(cookies[0], "__Host-") || !strings.Contains(cookies[0], "HttpOnly") {
		t.Errorf("the cookies are %q", cookies)
	}
	pass := v.cookie
	v.cookie = `a={"b": 1}; __Host-sealbox-preview=planted; ` + pass + "; c=d"
	got := decode[echoed](t, v.send(t, "GET //x/../y", "Authorization", "Basic YTpi", "Referer", "http://"+v.host+v.link, "Origin", "http://"+v.host), 200)
	if h := got.Headers; got.Path != "//x/../y" || h["Cookie"] != `a={"b": 1}; c=d` || h["Authorization"] != "Basic YTpi" || h["Referer"] != "" || h["Origin"] != "http://"+h["Host"] {
		t.Errorf("the guest got %+v", got)
	}
	dialSocket(t, v.request(t, "GET /socket")).echoes(t)

	parts := strings.Split(v.link, ".")
	for _, other := range []visitor{
		{host: strings.Replace(v.host, "8000-", "8001-", 1), link: v.link},
		{host: strings.Replace(v.host, s.id, s.site(t).id, 1), link: "/", cookie: pass},
		{host: v.host, link: parts[0] + ".9999999999." + parts[2]},
		{host: v.host, link: "/?sealbox_preview="},
	} {
		other.server = s.server
		other.send(t, "GET "+other.link).problem(t, 401, "unauthenticated", "another sandbox or port")
	}
	(&visitor{server: s.server, host: v.host, cookie: strings.TrimPrefix(pass, "__Host-")}).
		send(t, "GET /", "X-Forwarded-Proto", "https").problem(t, 401, "unauthenticated", "")
	if strings.Contains(s.server.Log(), parts[2]) {
		t.Error("the log has the link")
	}
}

func TestPreviewsAreKeptApart(t *testing.T) {
	t.Parallel()
	s := tenant(t, shared(t)).site(t)
	v := s.preview(t, 8000, 0)
	v.enter(t)
	got := v.send(t, "GET "+raw(`HTTP/1.1 302 X
Set-Cookie: a=b; Path=/;  dOmain = localhost; HttpOnly
Set-Cookie: __Host-sealbox-preview=planted; Path=/; Secure
Clear-Site-Data: "cookies"
Location: http://localhost:8000/in
Cache-Control: max-age=60
Content-Security-Policy: its own

`))
	if h := got.header; !slices.Equal(h.Values("Set-Cookie"), []string{"a=b; Path=/; HttpOnly"}) || h.Get("Clear-Site-Data") != "" || h.Get("Location") != "/in" ||
		h.Get("Cache-Control") != "private, max-age=60" || h.Get("Content-Security-Policy") != "its own" || h.Get("Cross-Origin-Resource-Policy") != "same-origin" {
		t.Errorf("the headers are %v", h)
	}

	// A browser sends the cookie with a neighbour's requests too.
	neighbour := "http://" + strings.Replace(v.host, "8000-", "8001-", 1)
	v.send(t, "POST /", "Origin", neighbour).problem(t, 401, "unauthenticated", "another origin")
	v.send(t, "GET /", "Sec-Fetch-Site", "same-site", "Sec-Fetch-Mode", "no-cors").problem(t, 401, "unauthenticated", "another origin")
	if got := dialSocket(t, v.request(t, "GET /socket", "Origin", neighbour)).reply; got.StatusCode != 401 {
		t.Errorf("a neighbour's WebSocket got %s", got.Status)
	}
	decode[echoed](t, v.send(t, "GET /", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "navigate"), 200)

	decode[echoed](t, v.send(t, "GET /api/v1/keys"), 200)
	for _, host := range []string{v.host, strings.ToUpper(v.host), "8000-" + s.id + ".localhost.", "api.localhost", "a." + v.host, "0" + v.host} {
		for _, path := range []string{"/api/v1/sandboxes", "/healthz", "/metrics"} {
			if got := (&visitor{server: s.server, host: host}).send(t, "GET "+path, "Authorization", "Bearer "+s.token); got.status != 403 && got.status != 404 {
				t.Errorf("%s%s: got %v", host, path, got)
			}
		}
	}
}

func TestLinksEnd(t *testing.T) {
	t.Parallel()
	server := shared(t)
	s := tenant(t, server).site(t)
	other := site{tenant(t, server), s.id}
	open := func(v *visitor) (*visitor, socket) {
		v.enter(t)
		ws := dialSocket(t, v.request(t, "GET /socket"))
		ws.echoes(t)
		return v, ws
	}
	lasting, _ := open(s.preview(t, 8000, 0))
	revoked, revokedSocket := open(other.preview(t, 8000, 0))
	brief, briefSocket := open(s.preview(t, 8000, 3))

	server.Run(t, "token", "revoke", other.token)
	revoked.send(t, "GET /").problem(t, 401, "unauthenticated", "revoked")
	revokedSocket.wantClosed(t)
	briefSocket.wantClosed(t)
	time.Sleep(10 * time.Millisecond) // timers and the wall clock may differ
	for _, path := range []string{"/", brief.link} {
		brief.send(t, "GET "+path).problem(t, 401, "unauthenticated", "expired")
	}
	decode[echoed](t, lasting.send(t, "GET /"), 200)
	testkit.Check(t, s.client().DeleteSandbox(t.Context(), s.id))
	lasting.send(t, "GET /").problem(t, 404, "not_found", "no such sandbox")
}

// e2bSite is a site that was made through E2B's door.
type e2bSite struct{ SandboxID, Domain, TrafficAccessToken string }

func (c caller) e2bSite(t *testing.T, body string) e2bSite {
	t.Helper()
	made := decode[e2bSite](t, c.send(t, "POST /sandboxes", body), 201)
	c.run(t, made.SandboxID, siteCode+"serve(8000)", "")
	return made
}

func (e e2bSite) get(t *testing.T, c caller, token string, headers ...string) reply {
	t.Helper()
	v := visitor{server: c.server, host: "8000-" + e.SandboxID + "." + e.Domain}
	if token != "" {
		headers = append(headers, "E2B-Traffic-Access-Token", token)
	}
	return v.send(t, "GET /echo?username=root", headers...)
}

func TestE2BHosts(t *testing.T) {
	t.Parallel()
	c := tenant(t, shared(t))
	private := c.e2bSite(t, `{}`)
	public := c.e2bSite(t, `{"network": {"allowPublicTraffic": true, "maskRequestHost": "inside:${PORT}"}, "autoResume": {"enabled": true}}`)
	fork := decode[[]struct{ Sandbox e2bSite }](t, c.send(t, "POST /sandboxes/"+public.SandboxID+"/fork", `{}`), 201)[0].Sandbox
	for name, got := range map[string]reply{
		"no token": private.get(t, c, ""), "another's token": private.get(t, c, public.TrafficAccessToken), "a public one's fork": fork.get(t, c, ""),
	} {
		if got.status != 403 {
			t.Errorf("%s: got %v", name, got)
		}
	}
	got := private.get(t, c, private.TrafficAccessToken, "Authorization", "Basic YTpi", "X-Access-Token", "its own")
	if h := decode[echoed](t, got, 200).Headers; h["Host"] != "8000-"+private.SandboxID+"."+private.Domain || !strings.HasPrefix(private.Domain, "localhost:") ||
		h["X-Access-Token"] != "its own" || strings.Contains(got.body, private.TrafficAccessToken) {
		t.Errorf("the guest got %v", got)
	}

	for _, e := range []e2bSite{private, public} {
		c.awaitStatus(t, "POST /sandboxes/"+e.SandboxID+"/pause", 204)
	}
	if got := private.get(t, c, private.TrafficAccessToken); got.status != 502 || !strings.Contains(got.body, "paused") {
		t.Errorf("paused without autoResume: %v", got)
	}
	if got := decode[echoed](t, public.get(t, c, ""), 200); got.Headers["Host"] != "inside:8000" {
		t.Errorf("the guest got %+v", got)
	}
	c.awaitStatus(t, "DELETE /sandboxes/"+private.SandboxID, 204)
	if got := decode[map[string]any](t, private.get(t, c, ""), 502); got["code"] != 502.0 || got["sandboxId"] != private.SandboxID {
		t.Errorf("a dead sandbox: %v", got)
	}
	for _, network := range []string{`{"maskRequestHost": "a\r\nb: c"}`, `{"maskRequestHost": 1}`, `{"allowPublicTraffic": "yes"}`, `{"allowPublicTraffic": {}}`} {
		if got := c.send(t, "POST /sandboxes", `{"network": `+network+`}`); got.status != 400 {
			t.Errorf("%s: got %v", network, got)
		}
	}
	c.server.Run(t, "token", "revoke", c.token)
	if got := public.get(t, c, ""); got.status != 403 {
		t.Errorf("public, by a token that has been revoked: %v", got)
	}
}

func TestWithoutAPreviewDomain(t *testing.T) {
	t.Parallel()
	c := callerOf(start(t, "--preload", "none"))
	e := c.e2bSite(t, `{"network": {"allowPublicTraffic": false}}`)
	if e.Domain != "sealbox.invalid" {
		t.Errorf("the domain is %q", e.Domain)
	}
	decode[echoed](t, e.get(t, c, e.TrafficAccessToken), 200)
	c.send(t, "POST /api/v1/sandboxes/"+e.SandboxID+"/previews", `{"port": 8000}`).problem(t, 400, "invalid_request", "--preview-domain")
	if got := c.send(t, "POST /sandboxes", `{"network": {"allowPublicTraffic": true}}`); got.status != 400 || !strings.Contains(got.body, "--preview-domain") {
		t.Errorf("got %v", got)
	}
}
