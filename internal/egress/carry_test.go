package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestNoForbiddenAddressIsDialled(t *testing.T) {
	var answer atomic.Value
	r := newRig(t, allow("api.test", "api.test:22"), func(_ *rig, c *Config) {
		c.Lookup = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return resolvesTo(strings.Fields(answer.Load().(string))...)(ctx, host)
		}
	})
	for _, address := range []string{
		"10.0.0.1", "172.31.0.1", "192.168.0.1", "127.0.0.1", "0.0.0.0", "169.254.1.1", "100.64.0.1", "198.18.0.1", "224.0.0.1", "255.255.255.255",
		"::1", "::", "fe80::1", "fe80::1%eth0", "fd00::1", "ff02::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "2001:0:a00:1::",
		"5.6.7.8", "::ffff:5.6.7.8", // the server itself
	} {
		answer.Store(address)
		r.want(address, ask(r.connect("api.test", 80), get("api.test", "/")), "closed")
		r.want(address, ask(r.connect("api.test", 22), ""), "closed")
		r.wantContacts("-api.test:80/private_address -api.test:22/private_address")
	}
	r.want("dialled", &r.dialled, "")

	// The address that was checked is dialled, and a name that changes its answer is checked again.
	answer.Store("10.0.0.1 " + public)
	conn := r.connect("api.test", 80)
	r.want("a public one", ask(conn, get("api.test", "/")), "200 /")
	answer.Store("10.0.0.1")
	r.want("the reply that ends the connection", ask(conn, get("api.test", "/garbled")), "200")
	r.want("a second connection", ask(conn, get("api.test", "/")), "502*")
	r.want("dialled", &r.dialled, public+":80")
}

func TestSNIAndHostMustNameTheHost(t *testing.T) {
	r := newRig(t, allow("api.test", "api.test:8080", "api.test:8443"), nil)
	for _, port := range []uint16{80, 8080} {
		for _, request := range []string{get("other.test", "/"), get("api.test", "http://other.test/"), "\n" + get("other.test", "/"), "BREW / HTTP/1.1\nHost: other.test\n\n"} {
			r.want(request, ask(r.connect("api.test", port), request), "closed")
		}
		conn := r.connect("api.test", port)
		r.want("a first request", ask(conn, get("api.test", "/")), "200 /")
		r.want("a second", ask(conn, get("other.test", "/")), "421*")
		// Only a WebSocket is let out of sight.
		upgrade := "GET / HTTP/1.1\nHost: api.test\nConnection: Upgrade\nUpgrade: %s\n\n"
		r.want("h2c", ask(conn, fmt.Sprintf(upgrade, "h2c")), "200 /")
		r.want("a WebSocket", ask(conn, fmt.Sprintf(upgrade, "websocket")), "101")
		r.want("its echo", ask(conn, "HTTP/1.1 204 Echo\n\n"), "204")
	}
	r.want("another protocol", ask(r.connect("api.test", 80), "PRI * HTTP/2.0 x\n\n"), "closed")
	r.Take()
	for _, port := range []uint16{443, 8443} {
		r.want("SNI", ask(r.secure(r.connect("api.test", port), "other.test"), get("other.test", "/")), "closed")
		r.want("its own", ask(r.secure(r.connect("api.test", port), "api.test"), get("api.test", "/")), "200 /")
	}
	r.wantContacts("-other.test:443/other_name api.test:443 api.test:8443 -other.test:8443/other_name")
	r.want("a request to the other", strings.Contains(fmt.Sprint(r.seen), "other"), "false")
}

func TestAPortMustBeListed(t *testing.T) {
	r := newRig(t, allow("api.test:8080"), nil)
	r.want("port 80", ask(r.connect("api.test", 80), get("api.test", "/")), "closed")
	r.wantContacts("-api.test:80")
	r.want("dialled", &r.dialled, "")
}

func TestOtherProtocolsPassUnread(t *testing.T) {
	r := newRig(t, allow("db.test:5432"), func(r *rig, _ *Config) {
		r.mock("5432", func(conn net.Conn) {
			fmt.Fprint(conn, "hi")
			_, _ = io.Copy(conn, conn)
			fmt.Fprint(conn, "bye")
		})
	})
	for _, said := range []string{"\x00\x00\x00\x08", "ping", "GET key\r\n", "\x16\x01"} {
		conn, got := r.connect("db.test", 5432), make([]byte, 2+len(said))
		testkit.Must(io.ReadFull(conn, got[:2]))
		fmt.Fprint(conn, said)
		testkit.Must(io.ReadFull(conn, got[2:]))
		testkit.Check(t, conn.CloseWrite())
		r.want(said, string(got)+string(testkit.Must(io.ReadAll(conn))), "hi"+said+"bye")
	}
	r.want("the contact", r.Take(), "[{db.test 5432 true 19 39 }]")
}

func TestConnectionsBytesAndTimeAreBounded(t *testing.T) {
	quiet := func(r *rig, _ *Config) {
		r.mock("22", func(conn net.Conn) { fmt.Fprint(conn, "!"); _, _ = io.Copy(io.Discard, conn) })
	}
	count := func(r *rig) (open int) {
		for ; open <= maxConnections; open++ {
			if n, _ := r.connect("api.test", 22).Read(make([]byte, 1)); n == 0 {
				break
			}
		}
		r.wantContacts("api.test:22 -api.test:22/connections")
		return open
	}
	r := newRig(t, allow("api.test:22"), quiet)
	r.want("connections", count(r), fmt.Sprint(maxConnections))

	budget := memory.New(12*connectionBytes, 0)
	r = newRig(t, allow("api.test:22"), func(r *rig, c *Config) { quiet(r, c); c.Memory = budget })
	r.want("connections in a third of the budget", count(r), "4")
	r.HangUp()
	testkit.Eventually(t, func() error {
		if held, _ := budget.Held(); held > 0 {
			return fmt.Errorf("%d bytes are still charged", held)
		}
		return nil
	})

	r = newRig(t, allow("api.test"), func(_ *rig, c *Config) { c.MaxTransfer = 1 << 19 })
	r.want("past the bytes", ask(r.connect("api.test", 80), get("api.test", "/large")), "cut")
	r.want("afterwards", ask(r.connect("api.test", 80), get("api.test", "/")), "closed")
	r.wantContacts("api.test:80 -api.test:80/transfer")
	r.Permit(rules("api.test"))
	r.want("in the next call", ask(r.connect("api.test", 80), get("api.test", "/")), "200 /")

	r = newRig(t, allow("api.test"), func(_ *rig, c *Config) { c.Idle = time.Millisecond })
	r.want("a silent one", ask(r.connect("api.test", 80), ""), "closed")
}

func TestNarrowingEndsWhatIsOpen(t *testing.T) {
	r := newRig(t, allow("api.test", "other.test"), nil)
	kept, ended := r.connect("api.test", 80), r.connect("other.test", 80)
	r.want("before", ask(kept, get("api.test", "/"))+ask(ended, get("other.test", "/")), "200 /200 /")
	r.Narrow(rules("api.test"))
	r.want("after", ask(kept, get("api.test", "/"))+ask(ended, get("other.test", "/")), "200 /closed")
	r.Shut()
	r.want("shut", ask(kept, get("api.test", "/")), "closed")
}

func TestAServiceIsServedAndNotDialled(t *testing.T) {
	var config *Config
	r := newRig(t, allow(PyPI, NPM), func(r *rig, c *Config) {
		config, c.Services = c, map[string]Service{PyPI: {Host: "index.test", Handler: r, Variables: map[string]string{"INDEX": "here"}}}
	})
	r.want("a page", ask(r.connect("index.test", 80), get("index.test", "/simple/")), "200 /simple/")
	r.want("TLS", ask(r.connect("index.test", 443), ""), "closed")
	r.want("dialled", &r.dialled, "")
	r.wantContacts("index.test:80 -@pypi:443")
	r.want("variables", fmt.Sprint(config.Variables(allow(PyPI)), config.Variables(allow(NPM))), "map[INDEX:here] map[]")
	r.Narrow(rules(NPM))
	r.want("without the rule", r.lookUp("index.test").IsValid(), "false")
}

func TestTheOperatorsProxyIsUsed(t *testing.T) {
	var asked []string
	r := newRig(t, allow("api.test", "inner.test", "other.test"), func(r *rig, c *Config) {
		c.Proxy = func(*url.URL) (*url.URL, error) { return url.Parse("http://u:p@" + public + ":3128") }
		c.Resolve = map[Target]string{{"other.test", 80}: public + ":80"}
		c.Lookup = func(ctx context.Context, host string) ([]netip.Addr, error) {
			if host == "inner.test" {
				return resolvesTo(public, "10.0.0.1")(ctx, host)
			}
			return nil, &net.DNSError{IsNotFound: true} // only the proxy knows it
		}
		r.mock("3128", func(conn net.Conn) {
			request := testkit.Must(http.ReadRequest(bufio.NewReader(conn)))
			r.log(&asked, request.Method+" "+request.RequestURI+" "+request.Header.Get("Proxy-Authorization"))
			if request.Method != http.MethodConnect {
				fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\nproxied")
				return
			}
			host := testkit.Must(net.Dial("tcp", r.mocks[public+":443"]))
			defer host.Close()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(conn, host) }()
			_, _ = io.Copy(host, conn)
		})
	})
	r.want("HTTP", ask(r.connect("api.test", 80), get("api.test:25", "/a")), "200 proxied")
	r.want("TLS", ask(r.secure(r.connect("api.test", 443), "api.test"), get("api.test", "/b")), "200 /b")
	r.want("a private name", ask(r.connect("inner.test", 80), get("inner.test", "/")), "closed")
	r.want("the operator's own", ask(r.connect("other.test", 80), get("other.test", "/c")), "200 /c")
	r.want("the proxy", &asked, "GET http://api.test/a Basic dTpw; CONNECT api.test:443 Basic dTpw")
}

// However its bytes arrive, an opening on the web's ports is read the same, and none of them is lost.
func FuzzOpening(f *testing.F) {
	var hello bytes.Buffer
	_ = tls.Client(writeOnly{to: &hello}, &tls.Config{ServerName: "api.test"}).Handshake()
	for _, seed := range []string{hello.String(), "GET / HTTP/1.1\r\nHost: api.test:80\r\n\r\n", "\x00\x00\x00\x08", "\r\nGET x\r\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		whole, failed := readOpening(bytes.NewReader(sent), true)
		slow, slowFailed := readOpening(iotest.OneByteReader(bytes.NewReader(sent)), true)
		if (failed == nil) != (slowFailed == nil) || failed == nil && (whole.protocol == opaque || whole.protocol != slow.protocol || whole.name != slow.name) {
			t.Fatalf("whole: %d %q %v; slowly: %d %q %v", whole.protocol, whole.name, failed, slow.protocol, slow.name, slowFailed)
		}
		other, _ := readOpening(bytes.NewReader(sent), false)
		for _, o := range []opening{whole, slow, other} {
			if !bytes.HasPrefix(sent, o.read) || len(o.read) > maxOpening {
				t.Fatalf("it read %q", o.read)
			}
		}
	})
}

type writeOnly struct {
	net.Conn
	to io.Writer
}

func (w writeOnly) Write(p []byte) (int, error) { return w.to.Write(p) }
func (writeOnly) Read([]byte) (int, error)      { return 0, io.EOF }
