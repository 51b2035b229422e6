package egress

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestAServiceIsChargedForAndItsFailureListed(t *testing.T) {
	failing := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { ServiceFailed(r, errors.New("no answer")) })
	r := newRig(t, allow(PyPI, NPM), func(_ *rig, c *Config) {
		c.Memory = memory.New(12*connectionBytes, 0)
		c.Services = map[string]Service{
			PyPI: {Host: "small.test", Handler: failing, RequestBytes: 1},
			NPM:  {Host: "large.test", Handler: failing, RequestBytes: 12 * connectionBytes},
		}
	})
	status := func(host string) string { return strings.Fields(ask(r.connect(host, 80), get(host, "/")))[0] }
	r.want("statuses", status("small.test")+" "+status("large.test"), "200 503")
	var failed []string
	for _, contact := range r.Take() {
		if contact.Reason == receipt.ReasonUnreachable {
			failed = append(failed, contact.Host)
		}
	}
	r.want("failures", fmt.Sprint(failed), "[small.test]")
}

func TestWhatAServiceReadsCountsAsTransfer(t *testing.T) {
	reading := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { Spend(r.Context(), 600_000) })
	r := newRig(t, allow(PyPI), func(_ *rig, c *Config) {
		c.MaxTransfer, c.Services = 1_000_000, map[string]Service{PyPI: {Host: "index.test", Handler: reading}}
	})
	status := func() string { return strings.Fields(ask(r.connect("index.test", 80), get("index.test", "/")))[0] }
	r.want("statuses", status()+" "+status(), "200 closed")
}
