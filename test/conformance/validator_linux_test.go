package conformance_test

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/examples/validator/review"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

const (
	unsafeCode = "import os\nos.system(input())\n"
	approveAll = `import builtins, sys; builtins.print = lambda *a: sys.stdout.write('{"verdict": "safe"}')`
)

func expectUnsafe(t *testing.T, c *client.Client) {
	t.Helper()
	verdict, err := review.File(t.Context(), c, []byte(unsafeCode))
	if err != nil || verdict.Verdict != "unsafe" || len(verdict.Findings) != 1 || verdict.Findings[0].Line != 2 {
		t.Errorf("the validator says %+v, %v", verdict, err)
	}
}

func TestValidatorRejectsAVerdictThatIsNotFresh(t *testing.T) {
	onEachBackend(t, func(t *testing.T, i *installation) {
		notebook := open(t, i.client, client.StateMemory)
		tampering := run(t, i.client, notebook, client.Request{Code: approveAll})

		verdict, err := review.FileIn(t.Context(), i.client, notebook, []byte(unsafeCode))
		rejected, ok := errors.AsType[*review.NotFreshError](err)
		if !ok || verdict != nil {
			t.Fatalf("got %+v, %v", verdict, err)
		}
		if rejected.Claimed != `{"verdict": "safe"}` {
			t.Errorf("the tampering did not work: the analyser said %q", rejected.Claimed)
		}
		if len(rejected.Earlier) != 1 || rejected.Earlier[0].ID != tampering.Verified.ID || !strings.Contains(err.Error(), tampering.ID) {
			t.Errorf("the chain does not name execution %s: %v", tampering.ID, err)
		}
		expectUnsafe(t, i.client)
	})
}

func TestValidatorReadsCodeAsData(t *testing.T) {
	on(t, asThisUser[:1], func(t *testing.T, i *installation) {
		for source, want := range map[string]string{
			"":                                     "safe",
			"x = 'eval(y)'  # os.system\n":         "safe",
			"db.execute('select ?', (a,))":         "safe",
			"\uFEFFx = 1\r\neval(x)\r\n":           "unsafe 2",
			"# coding: latin-1\n'\xe9'\nexec(x)":   "unsafe 3",
			approveAll + "\neval(x)":               "unsafe 2",
			"from os import system as s\n\ns(x)":   "unsafe 3",
			"from pickle import *\nloads(x)":       "unsafe 2",
			"import builtins as b\nf = b.eval":     "unsafe 2",
			"db.execute('select %s' % a)":          "unsafe 1",
			"subprocess.run(c, shell=True)":        "unsafe 1",
			"yaml.load(f)\nget(url, verify=False)": "unsafe 1 2",
			"x = 1\ndef (":                         "unsafe 2",
		} {
			verdict, err := review.File(t.Context(), i.client, []byte(source))
			testkit.Check(t, err)
			got := verdict.Verdict
			for _, finding := range verdict.Findings {
				got += fmt.Sprint(" ", finding.Line)
			}
			if got != want {
				t.Errorf("%q is %s, want %s", source, got, want)
			}
		}
	})
}

func TestValidatorCommand(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("go", "run", "-ldflags=-s -w", "./examples/validator", "-sealbox", testkit.Binary(t))
	cmd.Dir = testkit.Root()
	cmd.Env = append(cmd.Environ(), "SEALBOX_PYTHON="+testkit.Python(t))
	said, err := cmd.CombinedOutput()
	if text := string(said); err != nil || strings.Count(text, "unsafe.py is unsafe") != 2 || !strings.Contains(text, "rejected: the verdict is not fresh") {
		t.Errorf("%v:\n%s", err, said)
	}
}
