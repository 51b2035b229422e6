package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// snippet returns a page's first block in a language, or "".
func snippet(page, language string) string {
	_, rest, _ := strings.Cut(string(testkit.Must(os.ReadFile(filepath.Join(testkit.Root(), "docs", page)))), "```"+language+"\n")
	block, _, _ := strings.Cut(rest, "```")
	return block
}

func TestTheDocsSnippetsWork(t *testing.T) {
	s := shared(t)
	testkit.Need(t, "curl")
	env := []string{"SEALBOX_URL=" + s.URL, "SEALBOX_TOKEN=" + s.Token}
	for page, want := range map[string]string{"vertex.md": "42\n", "e2b.md": "42\n2\n", "mcp.md": "42\n", "sandboxfusion.md": `"stdout":"42\n"`} {
		shell := exec.Command("sh", "-ec", snippet(page, "sh")+"echo; env")
		shell.Env, shell.Dir = append([]string{"PATH=" + os.Getenv("PATH")}, env...), t.TempDir()
		out, exported, _ := strings.Cut(string(testkit.Must(shell.Output())), "\n")
		if script := snippet(page, "js"); script != "" {
			out = node(t, strings.Split(strings.TrimSpace(exported), "\n"), "--input-type=module", "--eval", script+"process.exit()")
		}
		if script := snippet(page, "python"); script != "" && !strings.Contains(python(t, env, "-c", script), want) {
			t.Errorf("%s: the Python did not print %q", page, want)
		}
		if !strings.Contains(out, want) {
			t.Errorf("%s: got %q, want %q", page, out, want)
		}
	}
}
