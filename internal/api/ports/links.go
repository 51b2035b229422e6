package ports

import (
	"context"
	"crypto/hmac"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
)

// A link carries a pass: TOKEN_ID.EXPIRY.SIGNATURE. The signature covers the
// sandbox and the port too. Nothing is stored, and every replica has the key.
// A browser trades the link for a cookie with the same pass.
const (
	linkParameter = "sealbox_preview"
	linkCookie    = "sealbox-preview"
	// No other host can set a cookie of this name, but it needs TLS or localhost.
	secureCookie = "__Host-" + linkCookie
)

// A pass opens one port for a while, as long as its token is valid.
type pass struct {
	tokenID string
	expires time.Time
	text    string
}

func newPass(auth *api.Auth, at api.Address, tokenID string, expires time.Time) pass {
	claim := fmt.Sprintf("%s.%d", tokenID, expires.Unix())
	signature := auth.Sign(fmt.Sprintf("preview %s %d %s", at.Sandbox, at.Port, claim))
	return pass{tokenID, expires, claim + "." + api.TokenPrefix + hex.EncodeToString(signature)} // with the prefix, logs redact it
}

// findPass returns the first of texts that is a pass for the address, and has not expired.
func findPass(auth *api.Auth, at api.Address, texts []string) (pass, bool) {
	for _, text := range texts {
		tokenID, rest, _ := strings.Cut(text, ".")
		expiry, _, _ := strings.Cut(rest, ".")
		seconds, _ := strconv.ParseInt(expiry, 10, 64) // the comparison fails for what is no number
		if p := newPass(auth, at, tokenID, time.Unix(seconds, 0)); hmac.Equal([]byte(p.text), []byte(text)) && time.Now().Before(p.expires) {
			return p, true
		}
	}
	return pass{}, false
}

// NewLink returns a link for a caller who is known to own the sandbox.
func NewLink(service *api.Service, r *http.Request, caller api.Caller, at api.Address, life time.Duration) client.Preview {
	expires := time.Now().Add(life + time.Second - 1).Truncate(time.Second).UTC()
	p := newPass(service.Auth, at, caller.TokenID, expires)
	return client.Preview{URL: service.Previews.Origin(r, at) + "/?" + linkParameter + "=" + p.text, ExpiresAt: expires}
}

// HasLink reports whether a request on a preview host brings a link, or the cookie of one.
func HasLink(r *http.Request) bool {
	return r.URL.Query().Has(linkParameter) || len(r.CookiesNamed(secureCookie))+len(r.CookiesNamed(linkCookie)) > 0
}

// ServeLink answers such a request.
func ServeLink(service *api.Service, w http.ResponseWriter, r *http.Request, at api.Address) error {
	texts, secure := r.URL.Query()[linkParameter], service.Previews.Secure(r)
	inURL := len(texts) > 0
	if !inURL {
		if fromAnotherPage(r) {
			return api.Problemf(client.CodeUnauthenticated, "a page on another origin cannot use this preview")
		}
		for _, cookie := range r.Cookies() {
			if cookie.Name == secureCookie || cookie.Name == linkCookie && !secure {
				texts = append(texts, cookie.Value)
			}
		}
	}
	p, valid := findPass(service.Auth, at, texts)
	if !valid {
		return api.Problemf(client.CodeUnauthenticated, "the preview's link has expired, or is for another sandbox or port: ask for a new one")
	}
	info, err := service.Engine.Find(r.Context(), at.Sandbox)
	if err != nil {
		return err
	}
	caller, err := service.Auth.Delegate(r, p.tokenID, info.Subject, func(api.Caller) error { return nil })
	if err != nil {
		return err
	}
	caller.Keeps = "" // as on the route that made the link

	ctx, cancel := context.WithDeadline(r.Context(), p.expires)
	defer cancel()
	r = r.Clone(ctx)
	if inURL {
		p.setCookies(w, secure)
		r.URL.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(r.URL.RawQuery, "&"), func(pair string) bool {
			return strings.HasPrefix(pair, linkParameter+"=")
		}), "&")
	}
	// A program that fetches the link may keep no cookies, so only a browser is sent round.
	if !inURL || r.Method != http.MethodGet || !strings.Contains(r.Header.Get("Accept"), "text/html") {
		return Forward(service, w, r, Target{Address: at, Caller: caller})
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Location", "//"+r.Host+r.URL.RequestURI()) // a bare path could start with two slashes
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

// fromAnotherPage reports whether a page elsewhere made the request, other than by a link or a frame.
// SameSite cannot tell: to a browser all previews are one site.
func fromAnotherPage(r *http.Request) bool {
	if r.Header.Get("Origin") != "" && !isOwnOrigin(r) {
		// Under Referrer-Policy: no-referrer, a page's own forms have the origin "null".
		return r.Header.Get("Sec-Fetch-Site") != "same-origin"
	}
	navigates := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate"
	return !navigates && !slices.Contains([]string{"", "none", "same-origin"}, r.Header.Get("Sec-Fetch-Site"))
}

func (p pass) setCookies(w http.ResponseWriter, secure bool) {
	life := max(int(time.Until(p.expires)/time.Second), 1)
	// Partitioned, it works in a frame of the site that opened the link, and of no other.
	http.SetCookie(w, &http.Cookie{
		Name: secureCookie, Value: p.text, Path: "/", MaxAge: life, HttpOnly: true, Secure: true, SameSite: http.SameSiteNoneMode, Partitioned: true,
	})
	if !secure {
		http.SetCookie(w, &http.Cookie{Name: linkCookie, Value: p.text, Path: "/", MaxAge: life, HttpOnly: true, SameSite: http.SameSiteLaxMode})
	}
}
