package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// public is what names resolve to. The rig's dialer sends nothing there, nor to any address but its own mocks'.
const public = "1.2.3.4"

const value = "Bearer s3cr3t"

// A rig is a gateway in a world of mocks on loopback.
type rig struct {
	*Gateway
	t           *testing.T
	certificate []byte            // the TLS mock's
	mocks       map[string]string // by the address that is dialled

	mu            sync.Mutex
	dialled, seen []string
}

// newRig lets change set the configuration up. The tenant has a secret named key, for api.test.
func newRig(t *testing.T, grant Grant, change func(*rig, *Config)) *rig {
	r := &rig{t: t}
	plain := httptest.NewServer(r)
	secure, certificate := testkit.StartTLS(r, "api.test", "other.test", "*.wild.test")
	t.Cleanup(func() { r.Shut(); plain.Close(); secure.Close() })
	r.certificate, r.mocks = certificate, map[string]string{}
	for port, mock := range map[string]*httptest.Server{":80": plain, ":8080": plain, ":443": secure, ":8443": secure} {
		r.mocks[public+port] = mock.Listener.Addr().String()
	}
	config := &Config{
		RootCAs: pool(certificate), Dial: r.dial,
		Lookup:    resolvesTo(public),
		Proxy:     func(*url.URL) (*url.URL, error) { return nil, nil },
		Own:       func() ([]net.Addr, error) { return []net.Addr{&net.IPNet{IP: net.ParseIP("5.6.7.8")}}, nil },
		Authority: func() (*Authority, error) { return NewAuthority([]byte(strings.Repeat("k", 32))) },
		Secret: func(_ context.Context, tenant, name string) (Secret, bool, error) {
			return Secret{"API.test", "authorization", value}, tenant == "acme" && name == "key", nil
		},
	}
	if change != nil {
		change(r, config)
	}
	config.Complete()
	r.Gateway = testkit.Must(config.Open("acme", grant))
	r.Permit(grant.Rules())
	return r
}

func allow(rules ...string) Grant { return Grant{Allow: rules} }

func resolvesTo(addresses ...string) func(context.Context, string) ([]netip.Addr, error) {
	return func(context.Context, string) (found []netip.Addr, err error) {
		for _, address := range addresses {
			found = append(found, netip.MustParseAddr(address))
		}
		return found, nil
	}
}

func pool(certificate []byte) *x509.CertPool {
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(certificate)
	return trusted
}

func (r *rig) dial(ctx context.Context, address string) (net.Conn, error) {
	r.log(&r.dialled, address)
	if r.mocks[address] == "" {
		return nil, errors.New("there is no such mock")
	}
	return new(net.Dialer).DialContext(ctx, "tcp", r.mocks[address])
}

func (r *rig) log(list *[]string, line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, strings.TrimSpace(line))
}

// ServeHTTP is the mocks'. It notes each request, and echoes all but its headers.
func (r *rig) ServeHTTP(w http.ResponseWriter, asked *http.Request) {
	body, _ := io.ReadAll(asked.Body)
	r.log(&r.seen, fmt.Sprint(asked.Method, " ", asked.Host, asked.URL.RequestURI(), " ", strings.Join(asked.Header["Authorization"], "+")))
	switch {
	case asked.URL.Path == "/redirect":
		http.Redirect(w, asked, "https://other.test/", http.StatusFound)
	case asked.URL.Path == "/large":
		_, _ = w.Write(make([]byte, 1<<20))
	case asked.URL.Path == "/garbled", asked.Header.Get("Upgrade") != "":
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		if asked.URL.Path == "/garbled" {
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n%s\r\n\r\n", asked.Header.Get("Authorization"))
			return
		}
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", asked.Header.Get("Upgrade"))
		_, _ = io.Copy(conn, conn)
	default:
		fmt.Fprint(w, asked.URL.RequestURI(), asked.Header.Get("X-Echo"), string(body))
	}
}

// mock serves connections to a port of the public address.
func (r *rig) mock(port string, serve func(net.Conn)) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	r.t.Cleanup(func() { listener.Close() })
	r.mocks[public+":"+port] = listener.Addr().String()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
}

func query(name string, kind dnsmessage.Type) []byte {
	return testkit.Must((&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: kind, Class: dnsmessage.ClassINET}}}).Pack())
}

// lookUp returns the zero address for a name that is refused.
func (r *rig) lookUp(name string) netip.Addr {
	var reply dnsmessage.Message
	if testkit.Check(r.t, reply.Unpack(r.Answer(query(name, dnsmessage.TypeA)))); reply.RCode == dnsmessage.RCodeNameError {
		return netip.Addr{}
	}
	return netip.AddrFrom4(reply.Answers[0].Body.(*dnsmessage.AResource).A)
}

// connect is a guest's connection to the address of a name that is allowed.
func (r *rig) connect(name string, port uint16) *net.TCPConn {
	at := netip.AddrPortFrom(r.lookUp(name), port)
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	guest := testkit.Must(net.Dial("tcp", listener.Addr().String()))
	ours := testkit.Must(listener.Accept())
	r.t.Cleanup(func() { guest.Close() })
	go func() {
		defer ours.Close()
		r.Carry(at, ours)
	}()
	return guest.(*net.TCPConn)
}

// secure trusts both the mock and the gateway's authority.
func (r *rig) secure(conn net.Conn, name string) *tls.Conn {
	return tls.Client(conn, &tls.Config{ServerName: name, RootCAs: pool(append([]byte(r.Authority()), r.certificate...))})
}

// ask sends a request, whose lines end in \n, and returns the reply's status and body, or "closed".
func ask(conn net.Conn, request string) string {
	_, _ = io.WriteString(conn, strings.ReplaceAll(request, "\n", "\r\n"))
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "closed"
	}
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return "cut"
	}
	return strings.TrimSpace(fmt.Sprintf("%d %s", reply.StatusCode, body))
}

func get(host, path string) string { return "GET " + path + " HTTP/1.1\nHost: " + host + "\n\n" }

func (r *rig) want(what string, got any, want string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if list, ok := got.(*[]string); ok {
		got = strings.Join(*list, "; ")
	}
	if text := fmt.Sprint(got); text != want && (!strings.HasSuffix(want, "*") || !strings.HasPrefix(text, want[:len(want)-1])) {
		r.t.Errorf("%s: got %.300q, want %q", what, text, want)
	}
}

// wantContacts takes them. A refusal has a minus.
func (r *rig) wantContacts(want string) {
	r.t.Helper()
	var words []string
	for _, c := range r.Take() {
		words = append(words, strings.TrimSuffix(fmt.Sprint(map[bool]string{false: "-"}[c.Allowed], c.Host, ":", c.Port, "/", c.Reason), "/"))
	}
	r.want("the contacts", strings.Join(words, " "), want)
}
