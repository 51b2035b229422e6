package grading_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

func TestEachCaseHasItsOwnVerdict(t *testing.T) {
	t.Parallel()
	request := client.GradeRequest{Code: "import os, sys\nexec(sys.stdin.read())", Limits: client.Limits{TimeoutSeconds: 3, MemoryMiB: 64, OutputBytes: 1000}}
	var want []receipt.Verdict
	for _, each := range [][2]string{
		{"open('left', 'w'); print(' 1\\n2 ')", "passed"},
		{"print(1, 2 + os.path.exists('left'), flush=True); os._exit(0)", "passed"},
		{"print('1\\n3')", "wrong_answer"},
		{"os._exit(0)", "wrong_answer"},
		{"print(1, 2, ' ' * 1000, 3)", "wrong_answer"},
		{"print(1, 2); sys.exit(1)", "error"},
		{"print(1, 2, flush=True); os.kill(os.getpid(), 9)", "error"},
		{"print(1, 2, flush=True); import time; time.sleep(600)", "timeout"},
		{"[b'x' * 2**20 + bytes(n) for n in range(300)]", "out_of_memory"},
	} {
		request.Cases, want = append(request.Cases, client.Case{Stdin: each[0], Stdout: "1 2\n"}), append(want, receipt.Verdict(each[1]))
	}
	got := grade(t, shared(t), request)
	if signed := got.Verified.Observed.Grading; !slices.Equal(signed.Verdicts, want) || got.Verdict != "failed" || got.Passed != 2 || got.Total != len(want) {
		t.Fatalf("got %+v", got.Cases)
	}
	if wrong := got.Cases[2]; *wrong.Difference != (receipt.Difference{Line: 2, Expected: "2", Got: "3"}) || wrong.Usage.WallMS == 0 || wrong.Usage.PeakMemoryBytes == 0 {
		t.Errorf("got %+v and %+v", wrong, wrong.Difference)
	}
	request.StopOnFail = true
	if got = grade(t, shared(t), request); len(got.Cases) != 3 || got.Passed != 2 || got.Total != len(want) {
		t.Errorf("with stop_on_fail, got %+v", got.Cases)
	}
}

func TestManyCases(t *testing.T) {
	t.Parallel()
	request, count := client.GradeRequest{Code: "print(int(input()) * 2)"}, 100
	if testkit.Thorough() {
		count = 5000
	}
	for n := range count {
		request.Cases = append(request.Cases, client.Case{Stdin: fmt.Sprint(n), Stdout: fmt.Sprint(2 * n)})
	}
	if got := grade(t, shared(t), request); got.Verdict != receipt.VerdictPassed || got.Passed != count {
		t.Errorf("%d passed", got.Passed)
	}
}

func TestPreloadedModulesLookNewlyImported(t *testing.T) {
	t.Parallel()
	s := shared(t)
	for name, request := range map[string]client.GradeRequest{
		"absent until imported": {Code: "import sys, heapq\nprint(not {'typing', 're', 'unittest'} & vars(sys)['modules'].keys())"},
		"registered with ABCs":  {Code: "import decimal, numbers\nprint(isinstance(decimal.Decimal(1), numbers.Number))"},
		"changed by no other":   {Code: "import re\nprint(not hasattr(re, 'mark'))\nre.mark = 1"},
		"beaten by a file":      {Code: "import heapq\nprint(heapq.own)", Files: []client.InputFile{{Path: "heapq.py", Content: "own = True"}}},
		"that libraries get too": {
			Code: "import json\nprint(json.decoder.re.own)", Files: []client.InputFile{{Path: "re.py", Content: "own = True\nVERBOSE = MULTILINE = DOTALL = 0\nclass compile:\n  match = None\n  def __init__(*_): pass"}},
		},
	} {
		request.Cases = slices.Repeat([]client.Case{{Stdout: "True"}}, 6)
		if got := grade(t, s, request); got.Passed != got.Total {
			t.Errorf("%s: %s", name, got.JSON)
		}
	}

	drawn := map[string]bool{}
	for _, each := range grade(t, s, client.GradeRequest{Code: "import random\nprint(random.random())", Cases: make([]client.Case, 12)}).Cases {
		drawn[each.Difference.Got] = true
	}
	if len(drawn) != 12 {
		t.Errorf("12 cases drew %v", drawn)
	}
	if run := testkit.Must(clientOf(s).Run(t.Context(), client.Request{Code: isPreloaded})); run.Stdout != "False\n" {
		t.Errorf("a one-shot did not import for itself: %s", run.JSON)
	}
}

func TestReceiptBindsAllAndGivesNothingAway(t *testing.T) {
	t.Parallel()
	s := shared(t)
	request := client.GradeRequest{Code: "print(input()[::-1])", Cases: []client.Case{{Stdin: "terces", Stdout: "secret\n"}, {Stdin: "a", Stdout: "hidden"}}, Nonce: "n"}
	got, again := grade(t, s, request), grade(t, s, request)
	for _, secret := range []string{"secret\n", "secret", "hidden", got.Salt} {
		if payload := string(got.Receipt.Payload); strings.Contains(payload, secret) || strings.Contains(payload, receipt.Digest([]byte(secret))) {
			t.Errorf("the receipt gives %q away: %s", secret, payload)
		}
	}
	if got.Verified.Requested.Tests == again.Verified.Requested.Tests {
		t.Error("the digest of the cases is not salted")
	}
	if stored, err := clientOf(s).ExecutionReceipt(t.Context(), got.ID); err != nil || stored.ID != got.Verified.ID {
		t.Errorf("the ledger has %v, %v", stored, err)
	}
	for from, to := range map[string]string{`"failed"`: `"passed"`, `"wrong_answer"`: `"passed"`, `"passed":1`: `"passed":2`, `"hidden"`: `"a"`, `"salt"`: `"more":1,"salt"`} {
		if _, _, err := receipt.OpenGrading(bytes.Replace(got.JSON, []byte(from), []byte(to), 1), keysOf(s)); err == nil {
			t.Errorf("%s passes for %s", to, from)
		}
	}
	for i, change := range []func(*client.GradeRequest){
		func(r *client.GradeRequest) { r.Code += " " },
		func(r *client.GradeRequest) { r.Cases = r.Cases[:1] },
		func(r *client.GradeRequest) { r.Compare = "exact" },
		func(r *client.GradeRequest) { r.TestFiles = []client.InputFile{{Path: "a"}} },
	} {
		other := request
		if change(&other); got.Verified.Check(other.Demands(got.Grading)) == nil {
			t.Errorf("the receipt also answers request %d", i)
		}
	}
}

func TestBadRequests(t *testing.T) {
	t.Parallel()
	s, cases := shared(t), []client.Case{{Stdout: "12345"}}
	for detail, request := range map[string]client.GradeRequest{
		"either tests or cases": {},
		"give either":           {Tests: "1", Names: []string{"f"}, Cases: cases},
		"tests need names":      {Tests: "1"},
		"names[0]":              {Tests: "1", Names: []string{"__builtins__"}},
		"compare must":          {Cases: cases, Compare: "roughly"},
		"in Python":             {Tests: "1", Names: []string{"f"}, Language: client.Bash},
		"no solution could":     {Cases: cases, Limits: client.Limits{OutputBytes: 4}},
	} {
		_ = refusal(t, s, request, client.CodeInvalidRequest, detail)
	}
	request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+"/api/v1/gradings", strings.NewReader(`{"code": "", "cases": [{"stdin": "1"}]}`)))
	request.Header.Set("Authorization", "Bearer "+s.Token)
	reply, err := http.DefaultClient.Do(request)
	testkit.Check(t, err)
	defer reply.Body.Close()
	var problem client.Problem
	if testkit.Check(t, json.NewDecoder(reply.Body).Decode(&problem)); !strings.Contains(problem.Detail, "cases[0].stdout") {
		t.Errorf("a case with no stdout got %+v", problem)
	}
}

func TestPolicyJudgesBothSidesAndAStopIsNoVerdict(t *testing.T) {
	t.Parallel()
	policy := filepath.Join(t.TempDir(), "policy.toml")
	testkit.Check(t, os.WriteFile(policy, []byte("version = 1\n[rules.word]\ndeny = '(code + stdin).contains(\"forbidden\")'\n"), 0o644))
	s := testkit.StartServer(t, testkit.ServerOptions{Args: []string{"--policy", policy, "--drain-timeout", "0s"}})
	inCode, inTests := addition, addition
	inCode.Code, inTests.Tests = inCode.Code+" # forbidden", inTests.Tests+" # forbidden"
	_ = refusal(t, s, inCode, client.CodePolicyDenied, "")
	_ = refusal(t, s, client.GradeRequest{Cases: []client.Case{{Stdin: "longer, and allowed"}, {Stdin: "forbidden"}}}, client.CodePolicyDenied, "")
	signed := testkit.Must(receipt.ParseEnvelope(refusal(t, s, inTests, client.CodePolicyDenied, "").Receipt))
	if bytes.Contains(signed.Payload, []byte(receipt.Digest([]byte(inTests.Tests)))) {
		t.Error("the refusal has the tests' digest")
	}

	slow := addition
	slow.Code = "import time\ntime.sleep(600)"
	time.AfterFunc(time.Second, func() { _ = s.Stop() })
	got, err := clientOf(s).Grade(t.Context(), slow)
	if problem, ok := errors.AsType[*client.Problem](err); err == nil || ok && problem.Code != client.CodeUnavailable {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAServerShortOfMemoryBlamesNoSolution(t *testing.T) {
	t.Parallel()
	s := testkit.StartServer(t, testkit.ServerOptions{MemoryCap: 1 << 30, Args: []string{"--tenant-memory", "100MiB"}})
	const code = "import time\nx = b'x' * 150_000_000\ntime.sleep(600)"
	_ = refusal(t, s, client.GradeRequest{Code: code, Cases: []client.Case{{}}, Limits: client.Limits{TimeoutSeconds: 120}}, client.CodeUnavailable, "memory")

	body := fmt.Sprintf(`{"language": "python", "run_timeout": 120, "code": %q}`, code)
	request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+"/fusion/"+s.Token+"/run_code", strings.NewReader(body)))
	reply, err := http.DefaultClient.Do(request)
	testkit.Check(t, err)
	defer reply.Body.Close()
	var got struct{ Status string }
	if testkit.Check(t, json.NewDecoder(reply.Body).Decode(&got)); reply.StatusCode != http.StatusGatewayTimeout || got.Status != "SandboxError" {
		t.Errorf("SandboxFusion's door answered %d, %s", reply.StatusCode, got.Status)
	}
}
