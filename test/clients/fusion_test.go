package clients

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestSandboxFusionClient(t *testing.T) {
	t.Parallel()
	program := os.Getenv("SEALBOX_TEST_CLIENTS_PYTHON")
	if program == "" {
		testkit.Missing(t, "set SEALBOX_TEST_CLIENTS_PYTHON to a Python with the clients that .ci/install names")
	}
	s := testkit.StartServer(t, testkit.ServerOptions{Python: program}) // it has pytest
	if out := python(t, []string{"TEST_ENDPOINT=" + s.URL + "/fusion/" + s.Token}, "-m", "unittest", "test_fusion"); strings.Contains(out, "Ran 0 ") {
		t.Error("no test ran")
	}

	list := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL+"/api/v1/sandboxes", nil))
	list.Header.Set("Authorization", "Bearer "+s.Token)
	response := testkit.Must(http.DefaultClient.Do(list))
	defer response.Body.Close()
	reply{response.StatusCode, string(testkit.Must(io.ReadAll(response.Body)))}.want(t, 200, `"sandboxes":[]`)

	without := shared(t)
	post(t, without.URL+"/fusion/"+without.Token+"/run_code", `{"code": "", "language": "pytest"}`).want(t, 200, "SandboxError", "not installed")
	post(t, s.URL+"/fusion/"+s.NewToken(t, "--tenant", "test", "--state", "none")+"/run_jupyter", `{"cells": ["1"]}`).want(t, 200, "SandboxError", "keeps nothing")
}
