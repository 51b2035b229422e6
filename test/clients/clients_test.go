package clients

import (
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestVertexClient(t *testing.T) { suite(t, "vertex.js") }

func TestE2BClient(t *testing.T) { suite(t, "e2b.js", "TEST_PACKAGE=@e2b/code-interpreter") }

func TestOldestE2BClient(t *testing.T) { suite(t, "e2b.js", "TEST_PACKAGE=code-interpreter-old") }

func TestE2BSandboxes(t *testing.T) {
	t.Parallel() // it waits for metrics
	suite(t, "e2b_sandbox.js", "TEST_BACKEND="+os.Getenv("SEALBOX_TEST_BACKEND"))
}

func TestE2BTypeScript(t *testing.T) {
	node := os.Getenv("SEALBOX_TEST_TYPESCRIPT_NODE")
	if node == "" {
		testkit.Missing(t, "SEALBOX_TEST_TYPESCRIPT_NODE names no Node.js that strips types")
	}
	shared(t).Run(t, "env", "create", "typed", "--quiet", "--python", testkit.Python(t), "--node", node)
	suite(t, "e2b_typescript.js")
}

func TestE2BLifecycle(t *testing.T) {
	for _, name := range []string{"@e2b/code-interpreter", "code-interpreter-old"} {
		t.Run(path.Base(name), func(t *testing.T) {
			t.Parallel() // they wait for timeouts
			suite(t, "e2b_lifecycle.js", "TEST_PACKAGE="+name)
		})
	}
}

func TestPythonClients(t *testing.T) {
	t.Parallel()
	for _, module := range []string{"test_vertex", "test_adk_vertex", "test_mcp", "test_e2b", "test_e2b_sandbox.Sync", "test_e2b_sandbox.Async", "test_e2b_charts", "test_e2b_ports", "test_e2b_network"} {
		t.Run(module, func(t *testing.T) {
			t.Parallel()
			if out := python(t, nil, "-m", "unittest", module); strings.Contains(out, "Ran 0 ") {
				t.Error("no test ran")
			}
		})
	}
}

func TestMCPClient(t *testing.T) { suite(t, "mcp.js") }

// The suite's other scenarios need features that the server does not declare,
// or tools with the suite's own names and fixed replies.
func TestMCPConformance(t *testing.T) {
	s := shared(t)
	// The suite cannot send a token.
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(testkit.Must(url.Parse(s.URL)))
		r.Out.Host = r.In.Host
		r.Out.Header.Set("Authorization", "Bearer "+s.Token)
	}})
	defer proxy.Close()
	for _, scenario := range []string{"server-initialize", "ping", "tools-list", "dns-rebinding-protection"} {
		out := node(t, nil, "--import", "./node20.js", "node_modules/@modelcontextprotocol/conformance/dist/index.js",
			"server", "--url", proxy.URL+"/mcp", "--scenario", scenario)
		if !strings.Contains(out, " 0 failed") || strings.Contains(out, "Passed: 0") {
			t.Errorf("%s:\n%s", scenario, out)
		}
	}
}
