package mirror

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
)

type statusError int

func (s statusError) Error() string { return fmt.Sprint("status ", int(s)) }

var errRedirect = errors.New("a redirect leads nowhere, or there are too many")

// get returns a good answer and where it came from. It follows redirects itself, as
// http.Client would tell the next host the last URL, and quote URLs in its errors.
func (m *Mirror) get(ctx context.Context, address *url.URL, header http.Header) (*http.Response, *url.URL, error) {
	for range maxRedirects {
		response, err := m.Transport.RoundTrip(m.request(ctx, *address, header))
		if err != nil {
			return nil, nil, m.unreadable(address, err)
		}
		if response.StatusCode == http.StatusOK {
			return response, address, nil
		}
		_ = response.Body.Close()
		location := response.Header.Get("Location")
		switch {
		case response.StatusCode == http.StatusNotFound:
			return nil, nil, errNotListed
		case response.StatusCode/100 != 3 || location == "":
			return nil, nil, m.unreadable(address, statusError(response.StatusCode))
		}
		next := resolve(address, location)
		if next == nil {
			break
		}
		address = next
	}
	return nil, nil, m.unreadable(address, errRedirect)
}

// request gives the source's credentials to its own scheme, host and port alone.
func (m *Mirror) request(ctx context.Context, address url.URL, header http.Header) *http.Request {
	user := address.User
	if m.source.User != nil && address.Scheme == m.source.Scheme && address.Host == m.source.Host {
		user = m.source.User
	}
	address.User = nil
	request := &http.Request{Method: http.MethodGet, URL: &address, Header: header.Clone()}
	if user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	return request.WithContext(ctx)
}

func (m *Mirror) unreadable(address *url.URL, cause error) error {
	return fmt.Errorf("%w at %s: %w", m.errRead, address.Host, cause)
}

// resolve returns nil for a link that does not lead to the web.
func resolve(base *url.URL, link string) *url.URL {
	if address, err := base.Parse(link); err == nil && link != "" && isWeb(address) {
		return address
	}
	return nil
}

func isWeb(address *url.URL) bool {
	return address.Hostname() != "" && (address.Scheme == "https" || address.Scheme == "http")
}
