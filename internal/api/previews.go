package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// An Address is a port of a sandbox.
type Address struct {
	Sandbox string
	Port    uint16
}

// ParsePort reads a port's number, which has one spelling.
func ParsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || text[0] == '0' {
		return 0, Problemf(client.CodeInvalidRequest, "the port must be a number from 1 to 65535, not %.20q", text)
	}
	return uint16(port), nil
}

// A PreviewDomain gives each address the host name PORT-SANDBOX.DOMAIN. It is a flag's value.
type PreviewDomain struct {
	name string
	// Without these, browsers are taken to come as the API's callers do.
	scheme, port string
}

// noDomain stands in where a protocol needs one and none is set. It is reserved, and resolves to nothing.
const noDomain = "sealbox.invalid"

var (
	domainName  = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)
	addressName = regexp.MustCompile(`^([0-9]+)-([0-9a-z]{1,57})$`)
)

// Set takes a name, or a URL that says how browsers reach it.
func (d *PreviewDomain) Set(text string) error {
	if text == "" {
		*d = PreviewDomain{}
		return nil
	}
	scheme, host, isURL := strings.Cut(strings.TrimSuffix(strings.ToLower(text), "/"), "://")
	if !isURL {
		scheme, host = "", scheme
	}
	name, port, hasPort := strings.Cut(host, ":")
	name = strings.TrimSuffix(name, ".")
	if _, err := ParsePort(port); hasPort && err != nil || isURL && scheme != "http" && scheme != "https" || !domainName.MatchString(name) || len(name) > 200 {
		return errors.New("give a domain name such as localhost or previews.example, or a URL such as https://previews.example:8443")
	}
	*d = PreviewDomain{name, scheme, port}
	return nil
}

func (d *PreviewDomain) String() string { return d.name }

// Type is for the flag's help.
func (*PreviewDomain) Type() string { return "string" }

// Check returns a problem if no domain is set.
func (d *PreviewDomain) Check() error {
	if d.name == "" {
		return Problemf(client.CodeInvalidRequest, "this server has no previews: start it with --preview-domain NAME, such as localhost")
	}
	return nil
}

// Secure reports whether browsers come by TLS. A client that lies about that harms only itself.
func (d *PreviewDomain) Secure(r *http.Request) bool {
	if d.scheme != "" {
		return d.scheme == "https"
	}
	return r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https"
}

// Domain returns what follows an address in its host name, with any port, for the caller of a request.
func (d *PreviewDomain) Domain(r *http.Request) string {
	port := d.port
	if port == "" && d.scheme == "" {
		port = (&url.URL{Host: r.Host}).Port()
	}
	if d.name == "" || port == "" {
		return cmp.Or(d.name, noDomain)
	}
	return d.name + ":" + port
}

// Origin returns an address's, for the caller of a request.
func (d *PreviewDomain) Origin(r *http.Request, at Address) string {
	scheme := "http"
	if d.Secure(r) {
		scheme = "https"
	}
	return fmt.Sprintf("%s://%d-%s.%s", scheme, at.Port, at.Sandbox, d.Domain(r))
}

// Find reports whether a request's host is below the domain, and returns the address that it names, if any.
func (d *PreviewDomain) Find(r *http.Request) (at Address, below bool) {
	host, _, _ := strings.Cut(strings.ToLower(r.Host), ":")
	label, below := strings.CutSuffix(strings.TrimRight(host, "."), "."+cmp.Or(d.name, noDomain))
	if !below {
		return at, false
	}
	if parts := addressName.FindStringSubmatch(label); parts != nil {
		if port, err := ParsePort(parts[1]); err == nil {
			at = Address{parts[2], port}
		}
	}
	return at, true
}

// Sign returns a signature that every replica makes alike, and nobody else can.
func (a *Auth) Sign(claim string) []byte { return a.tokens.Sign(claim) }

// Revoked reports whether a token is known to have ended.
func (a *Auth) Revoked(ctx context.Context, tokenID string) bool {
	_, err := a.tokens.Token(ctx, tokenID)
	return errors.Is(err, store.ErrNotFound)
}
