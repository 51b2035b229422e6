package grading_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func save(t *testing.T, content string) string {
	name := filepath.Join(t.TempDir(), "file")
	testkit.Check(t, os.WriteFile(name, []byte(content), 0o644))
	return name
}

// sealbox runs a command, and demands its exit code and some of its stderr.
func sealbox(t *testing.T, code int, says string, args ...string) (stdout string) {
	t.Helper()
	cmd, stderr := shared(t).Command(args...), new(bytes.Buffer)
	cmd.Env, cmd.Stderr = append(cmd.Env, "SEALBOX_TOKEN="+shared(t).Token), stderr
	out, _ := cmd.Output()
	if cmd.ProcessState.ExitCode() != code || !strings.Contains(stderr.String(), says) {
		t.Fatalf("sealbox %q exited with %d, want %d and %q:\n%s", args, cmd.ProcessState.ExitCode(), code, says, stderr)
	}
	return string(out)
}

func TestGradeCommand(t *testing.T) {
	t.Parallel()
	const right = `{"id": 7, "code": "def f(): return 'é'", "tests": "assert f() == 'é'", "names": ["f"]}`
	const wrong = `{"code": "print(2)", "cases": [{"stdin": "", "stdout": "1"}]}`
	text, url := right+"\r\n\r\n"+wrong, shared(t).URL
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	testkit.Must(zipper.Write([]byte("\ufeff" + text)))
	testkit.Check(t, zipper.Close())
	const summary = "1 of 2 passed (50.0%), 1 wrong_answer\n"
	sealbox(t, 0, summary, "grade", save(t, zipped.String()), "--python", testkit.Python(t))
	wide := testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
	first, second, _ := strings.Cut(sealbox(t, 0, summary, "grade", save(t, wide), "--server", url), "\n")

	if said := sealbox(t, 0, "", "verify", save(t, first), "--request", save(t, right), "--fresh"); !strings.Contains(said, "passed: 1 of 1") {
		t.Errorf("verify said:\n%s", said)
	}
	sealbox(t, 1, "tests is not the one", "verify", save(t, first), "--request", save(t, strings.Replace(right, "==", "!=", 1)))
	sealbox(t, 1, "does not match", "verify", save(t, strings.Replace(second, "failed", "passed", 1)))

	refused := strings.Replace(wrong, "{", `{"compare": "roughly", `, 1)
	if out := sealbox(t, 1, "1 of 2 passed (50.0%), 1 not graded", "grade", save(t, refused+"\n"+right), "--server", url); strings.Count(out, "\n") != 2 {
		t.Errorf("it printed:\n%s", out)
	}
	for line, says := range map[string]string{
		"[":                               "file:2 is not a JSON object",
		"{\"code\": \"\xe9\"}":            "file:2 is not UTF-8",
		`{"tests": "1"}`:                  "file:2: it has no code",
		`{"code": "1", "completion": ""}`: "file:2: it has more than one",
		`{"code": "1", "solution": "2"}`:  "file:2: it has more than one",
		`{"code": "", "cases": [{}]}`:     "cases[0] has no stdout",
		`{"code": "", "names": "single"}`: "names cannot be this string",
	} {
		sealbox(t, 1, says, "grade", save(t, right+"\n"+line), "--server", url)
	}
}

func TestGradeCommandFindsWhatToCall(t *testing.T) {
	t.Parallel()
	const method = `{"completion": "class S:\n def f(self): return %d", "test": "def check(f): assert f() == 1", "entry_point": "S().f"}` + "\n"
	const named = `{"prompt": "a = ", "completion": "1", "solution": "a = 1", "tests": "assert a == 1", "names": ["a"]}
{"code": "a = b = 1", "test": "assert a == b", "names": ["a", "b"]}`
	sealbox(t, 0, "3 of 4 passed (75.0%), 1 wrong_answer", "grade", save(t, fmt.Sprintf(method+method, 1, 2)+named), "--server", shared(t).URL)
}

func TestGradeCommandOutlastsADroppedConnection(t *testing.T) {
	t.Parallel()
	proxy := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(shared(t).URL)))
	var gradings atomic.Int32
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/gradings") && gradings.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer flaky.Close()
	line := save(t, `{"code": "print(1)", "cases": [{"stdin": "", "stdout": "1"}]}`)
	sealbox(t, 0, "1 of 1 passed", "grade", line, "--server", flaky.URL)
}

func TestHumanEval(t *testing.T) {
	t.Parallel()
	// The package human-eval, which is among CI's clients, has the tasks too.
	packaged, _ := filepath.Glob(filepath.Join(os.Getenv("SEALBOX_TEST_CLIENTS_PYTHON"), "../../lib/*/site-packages/human_eval/data/HumanEval.jsonl.gz"))
	name := cmp.Or(os.Getenv("SEALBOX_TEST_HUMANEVAL"), strings.Join(packaged, ""), filepath.Join(testkit.Root(), "../shared/data/HumanEval.jsonl.gz"))
	file, err := os.Open(name)
	if err != nil {
		testkit.Missing(t, "SEALBOX_TEST_HUMANEVAL does not name HumanEval.jsonl.gz: %v", err)
	}
	defer file.Close()
	var right, empty bytes.Buffer
	count := 0
	for lines := json.NewDecoder(testkit.Must(gzip.NewReader(file))); lines.More(); count++ {
		var task map[string]string
		testkit.Check(t, lines.Decode(&task))
		testkit.Check(t, json.NewEncoder(&right).Encode(map[string]string{"task_id": task["task_id"], "completion": task["canonical_solution"]}))
		testkit.Check(t, json.NewEncoder(&empty).Encode(map[string]string{"task_id": task["task_id"], "completion": ""}))
	}
	args := []string{"--problems", name, "--server", shared(t).URL, "--timeout", "120"}
	sealbox(t, 0, "164 of 164 passed", append([]string{"grade", save(t, right.String())}, args...)...)
	if testkit.Thorough() {
		sealbox(t, 0, fmt.Sprintf("0 of %d passed (0.0%%)", count), append([]string{"grade", save(t, empty.String())}, args...)...)
	}
}
