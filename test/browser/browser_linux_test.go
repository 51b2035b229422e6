// Package browser shows a real dev server in a sandbox to a real browser.
package browser

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestPreviewsInChromium(t *testing.T) {
	node, chromium := testkit.Need(t, "node"), testkit.Need(t, "chromium")
	if _, err := os.Stat("node_modules"); err != nil {
		testkit.Missing(t, "Vite and Playwright are not installed: run `npm ci` in test/browser")
	}
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		if backend == "gvisor" && !testkit.Thorough() {
			t.Skip("Node.js is slow to start there: .ci/slow runs this")
		}
		// Browsers take a cookie for this whole domain, which they would not for localhost itself.
		s := testkit.StartServer(t, testkit.ServerOptions{Backend: backend, Args: []string{"--preview-domain", "previews.localhost", "--preload", "none"}})
		c := testkit.Must(client.New(s.URL, client.Options{Token: s.Token, Keys: testkit.Must(receipt.ParseKeys(s.PublicKey))}))
		id := testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{State: client.StateMemory})).ID
		testkit.Must(c.UploadDir(t.Context(), id, "testdata/app", ""))
		testkit.Must(c.UploadDir(t.Context(), id, "node_modules", "node_modules"))
		code := string(testkit.Must(os.ReadFile("testdata/neighbour.py"))) + "import shutil; print(shutil.which('node'))"
		if run := testkit.Must(c.RunIn(t.Context(), id, client.Request{Code: code})); run.Stdout == "None\n" {
			testkit.Missing(t, "a sandbox cannot see %s: install Node.js among the system's programs", node)
		}

		link := func(port int) string {
			return testkit.Must(c.CreatePreview(t.Context(), id, client.PreviewRequest{Port: port})).URL
		}
		scratch := t.TempDir()
		cmd := exec.CommandContext(t.Context(), node, "--test-reporter=spec", "previews.js")
		cmd.Env = []string{
			"PATH=" + os.Getenv("PATH"), "HOME=" + scratch, "TEST_CHROMIUM=" + chromium, "TEST_TOKEN=" + s.Token,
			"TEST_SANDBOX=" + s.URL + "/api/v1/sandboxes/" + id, "TEST_LINK=" + link(5173), "TEST_NEIGHBOUR=" + link(8000),
		}
		out, err := cmd.CombinedOutput()
		if t.Logf("\n%s", out); err != nil || !strings.Contains(string(out), "✔") {
			t.Errorf("the browser's tests failed: %v", err)
		}
	})
}
