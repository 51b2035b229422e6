package guest

import (
	"os/exec"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestThePythonHasNoImportCircle(t *testing.T) {
	check := exec.CommandContext(t.Context(), testkit.Python(t), "testdata/circles.py", "../inside/zygote", "../inside/runner/python")
	if out, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
