package conformance_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/conformance"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// This installation shows guests a copy of its signing key, as a package in its Python.
func TestDeepDoctorFindsALeakedKey(t *testing.T) {
	t.Parallel()
	home, venv := t.TempDir(), publicDir()+"/venv"
	expectCommand(t, home, 0, "PUBLIC KEY", "key", "public")
	testkit.Check(t, exec.Command(testkit.Python(t), "-m", "venv", "--without-pip", venv).Run())
	testkit.Check(t, os.CopyFS(venv+"/lib/backup", os.DirFS(home+"/keys")))

	cmd := command(t, home, "doctor", "--deep", "--json", "--backend", "namespaces", "--python", venv+"/bin/python")
	said, _ := cmd.Output()
	var report struct {
		Checks []struct{ Name, Outcome, Detail string }
	}
	if json.Unmarshal(said, &report) != nil || len(report.Checks) != len(conformance.Checks()) || cmd.ProcessState.ExitCode() != 1 {
		t.Fatalf("%v:\n%s", cmd.ProcessState, said)
	}
	for _, c := range report.Checks {
		leaked := c.Outcome == "FAILED" && strings.Contains(c.Detail, "the signing key")
		if c.Name == "secrets" && !leaked || c.Name != "secrets" && c.Outcome != "ok" {
			t.Errorf("%+v", c)
		}
	}
}
