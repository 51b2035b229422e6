package egress

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

var withKey = Grant{Allow: []string{"api.test", "other.test"}, Secrets: []string{"key"}}

func (r *rig) https(host string) net.Conn { return r.secure(r.connect(host, 443), host) }

func TestASecretIsOneHeaderForOneHost(t *testing.T) {
	r := newRig(t, withKey, nil)
	// Nothing that the guest writes stands for the secret, and it can neither keep nor drop the header.
	request := "POST /key?key;$key HTTP/1.1\nHost: api.test\nAuthorization: mine\nConnection: Authorization\nX-Echo: ${key}\nContent-Length: 3\n\nkey"
	r.want("the echo", ask(r.https("api.test"), request), "200 /key?key;$key${key}key")
	r.want("another Host inside", ask(r.https("api.test"), get("other.test", "/")), "421*")
	r.want("in the clear", ask(r.connect("api.test", 80), get("api.test", "/plain")), "200 /plain")
	other := r.secure(r.connect("other.test", 443), "other.test")
	r.want("another host", ask(other, get("other.test", "/")), "200 /")
	r.want("whose TLS is its own", other.ConnectionState().PeerCertificates[0].IsCA, "true")
	r.want("seen", &r.seen, "POST api.test/key?key;$key "+value+"; GET api.test/plain; GET other.test/")

	r = newRig(t, withKey, func(_ *rig, c *Config) { c.Resolve = map[Target]string{{"api.test", 80}: public + ":80"} })
	ask(r.connect("api.test", 80), get("api.test", "/"))
	r.want("at the operator's own address", &r.seen, "GET api.test/ "+value)
}

func TestTraceIsRefused(t *testing.T) {
	r := newRig(t, withKey, nil)
	for _, line := range []string{"TRACE /", "trace /", "TRACK /", "CONNECT api.test:443"} {
		r.want(line, ask(r.https("api.test"), line+" HTTP/1.1\nHost: api.test\n\n"), "405*")
	}
	r.want("seen", &r.seen, "")
}

func TestNoRedirectIsFollowed(t *testing.T) {
	r := newRig(t, withKey, nil)
	r.want("the reply", ask(r.https("api.test"), get("api.test", "/redirect")), "302*")
	r.want("seen", &r.seen, "GET api.test/redirect "+value)
}

func TestTheRealServerIsVerified(t *testing.T) {
	r := newRig(t, withKey, func(_ *rig, c *Config) { c.RootCAs = x509.NewCertPool() })
	r.want("the reply", ask(r.https("api.test"), get("api.test", "/")), "502*")
	r.want("seen", &r.seen, "")
	r.wantContacts("api.test:443 api.test:443/certificate")
}

func TestNoSecretIsInALogOrAnError(t *testing.T) {
	var log bytes.Buffer
	r := newRig(t, withKey, func(_ *rig, c *Config) {
		c.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	})
	reply := ask(r.https("api.test"), get("api.test", "/garbled"))
	told := fmt.Sprint(reply, r.Take(), &log)
	for _, bad := range []Secret{{"*.test", "A", value}, {"a.test", "Host", value}, {"a.test", "A B", value}, {"a.test", "A", value + "\r\nB: c"}} {
		err := bad.Check()
		if told += fmt.Sprint(err); err == nil {
			t.Errorf("%q passed", bad)
		}
	}
	if !strings.HasPrefix(reply, "502") || log.Len() == 0 || strings.Contains(told, "s3cr3t") {
		t.Errorf("got %s", told)
	}
}

func TestReplicasHaveOneAuthority(t *testing.T) {
	from := func(seed string) string { return testkit.Must(NewAuthority([]byte(strings.Repeat(seed, 32)))).PEM }
	if first := from("\xff"); first != from("\xff") || first == from("b") || strings.Contains(first, "PRIVATE") {
		t.Error("an authority must follow from its seed alone")
	}
}
