package python_test

import (
	"archive/zip"
	"image/png"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestAnalystExample(t *testing.T) {
	python := testkit.Python(t)
	if exec.Command(python, "-c", "import cryptography, httpx").Run() != nil {
		testkit.Missing(t, "%s lacks cryptography or httpx, which the SDK needs", python)
	}
	server, out := place{backend: "namespaces", data: true}.server(t), t.TempDir()
	cmd := exec.CommandContext(t.Context(), python, "-B", "examples/analyst/analyst.py", "--out", out)
	cmd.Dir = testkit.Root()
	cmd.Env = []string{
		"PYTHONPATH=sdk/python/src", "SEALBOX_URL=" + server.URL, "SEALBOX_TOKEN=" + server.Token, "SEALBOX_PUBLIC_KEY=" + string(server.PublicKey),
	}
	printed, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(printed), "North    92631.0") ||
		!strings.Contains(string(printed), "the forecast ended as timeout; variables lost: False") {
		t.Fatalf("%v\n%s", err, printed)
	}

	chart, err := os.Open(filepath.Join(out, "revenue.png"))
	testkit.Check(t, err)
	defer chart.Close()
	if size, err := png.DecodeConfig(chart); err != nil || size.Width < 600 {
		t.Errorf("the chart is %d pixels wide: %v", size.Width, err)
	}
	workbook, err := zip.OpenReader(filepath.Join(out, "report.xlsx"))
	testkit.Check(t, err)
	defer workbook.Close()
	sheets, err := fs.ReadFile(workbook, "xl/workbook.xml")
	if err != nil || !strings.Contains(string(sheets), `name="Monthly"`) || !strings.Contains(string(sheets), `name="Products"`) {
		t.Errorf("the workbook lacks a sheet: %v\n%s", err, sheets)
	}
}
