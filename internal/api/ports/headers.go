package ports

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
)

// names are headers, in their canonical form. One that ends in a dash stands for all that start so.
type names []string

func (list names) has(header string) bool {
	return slices.ContainsFunc(list, func(name string) bool {
		return header == name || strings.HasSuffix(name, "-") && strings.HasPrefix(header, name)
	})
}

var (
	// neverIn are for sealbox, or for the hop to it.
	neverIn = names{"Sealbox-", "E2b-", "X-Forwarded-", "X-Real-Ip", "Expect", "Te", "Http2-Settings"}
	// apiCredentials are what a client may hold for the API's origin, perhaps for a proxy there.
	apiCredentials = names{"Authorization", "Cookie"}

	// neverOut would pass for sealbox's, give orders to a proxy in front of it, or reach beyond one host name.
	neverOut = names{
		"Sealbox-", "X-Accel-", "X-Envoy-", "X-Lighttpd-", "X-Litespeed-", "X-Reproxy-", "X-Sendfile", "X-Sendfile-", "X-Sendfile2",
		"Surrogate-", "Cdn-Cache-Control", "Cloudflare-Cdn-Cache-Control",
		"Alt-Svc", "Clear-Site-Data", "Strict-Transport-Security", "Nel", "Report-To", "Set-Login", "Sec-Session-", "Secure-Session-",
	}
	// apiOut is all that a guest may say on the API's origin. None of it outlasts the reply.
	apiOut = names{
		"Content-Type", "Content-Length", "Content-Encoding", "Content-Language", "Content-Range", "Accept-Ranges",
		"Etag", "Last-Modified", "Allow", "Retry-After", "Location", "Mcp-", "X-",
		"Connection", "Upgrade", "Sec-Websocket-", // the proxy leaves the first two only on a switch of protocols
	}
)

func isToken(text string) bool { return api.Redact(text) != text }

// withhold takes out of a request's headers what a guest must not see.
func (x *exchange) withhold(header http.Header) {
	dropOwnCookies(header)
	maps.DeleteFunc(header, func(name string, values []string) bool {
		return neverIn.has(name) || x.Prefix != "" && apiCredentials.has(name) || slices.ContainsFunc(values, isToken)
	})
	// Servers compare this with Host.
	if x.Host == "" && x.Prefix == "" && isOwnOrigin(x.asked) {
		header.Set("Origin", "http://"+x.inside.Host)
	}
}

func isOwnOrigin(r *http.Request) bool {
	_, host, _ := strings.Cut(r.Header.Get("Origin"), "://")
	return strings.EqualFold(host, r.Host)
}

// dropOwnCookies leaves the others as they are: net/http's parser would drop those that browsers accept and it does not.
func dropOwnCookies(header http.Header) {
	pairs := strings.Split(strings.Join(header.Values("Cookie"), "; "), ";")
	header.Del("Cookie")
	if kept := strings.TrimSpace(strings.Join(slices.DeleteFunc(pairs, isOwnCookie), ";")); kept != "" {
		header.Set("Cookie", kept)
	}
}

func isOwnCookie(pair string) bool { return strings.Contains(pair, linkCookie) }

// confine makes a reply's headers safe for the origin that it is served on.
func (x *exchange) confine(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		// A name that is not canonical has a space in it, and a lax proxy might read it as another.
		return neverOut.has(name) || x.Prefix != "" && !apiOut.has(name) || strings.Contains(name, " ")
	})
	header.Set(client.HeaderPort, strconv.Itoa(int(x.Port)))
	if x.Host == "" { // a link's cookie also comes with what other pages embed
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
	}
	if x.Prefix == "" {
		x.confineToHost(header)
	} else {
		x.confineOnAPI(header)
	}
}

func (x *exchange) confineOnAPI(header http.Header) {
	kind := cmp.Or(header.Get("Content-Type"), "application/octet-stream")
	if strings.Contains(strings.ToLower(kind), "problem+json") { // which is how sealbox's own errors are told
		kind = "application/json"
	}
	header.Set("Content-Type", kind)
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'; frame-ancestors 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")

	// A client that follows a redirect sends its token along, so none may lead out of the port.
	path, inside := x.redirect(header.Get("Location"))
	if header.Del("Location"); inside {
		header.Set("Location", x.Prefix+path)
	}
}

func (x *exchange) confineToHost(header http.Header) {
	cookies := slices.DeleteFunc(header["Set-Cookie"], isOwnCookie)
	header.Del("Set-Cookie")
	for _, cookie := range cookies {
		header.Add("Set-Cookie", withoutDomain(cookie))
	}
	// No shared cache may give the reply to somebody who has no link.
	header.Set("Cache-Control", strings.Join(append([]string{"private"}, header.Values("Cache-Control")...), ", "))
	header.Set("Origin-Agent-Cluster", "?1") // so that document.domain joins it to no other preview
	if path, inside := x.redirect(header.Get("Location")); inside && strings.Contains(header.Get("Location"), "//") && !strings.HasPrefix(path, "//") {
		header.Set("Location", path)
	}
}

// withoutDomain keeps a cookie to the host that sets it.
func withoutDomain(cookie string) string {
	parts := strings.Split(cookie, ";")
	attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
		name, _, _ := strings.Cut(attribute, "=")
		return strings.EqualFold(strings.TrimSpace(name), "domain")
	})
	return strings.Join(parts[:1+len(attributes)], ";")
}

// redirect returns a Location from its path on, and whether that is on the same port.
func (x *exchange) redirect(location string) (path string, inside bool) {
	to, err := x.inside.Parse(location)
	if location == "" || err != nil || to.Scheme != "http" || to.Port() != x.inside.Port() ||
		!slices.Contains([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}, to.Hostname()) {
		return "", false
	}
	// Browsers and proxies resolve these even where they are escaped.
	if strings.Contains(to.Path+"/", "/../") || strings.Contains(to.Path, `\`) {
		return "", false
	}
	return (&url.URL{Path: cmp.Or(to.Path, "/"), RawPath: to.RawPath, RawQuery: to.RawQuery, Fragment: to.Fragment}).String(), true
}
