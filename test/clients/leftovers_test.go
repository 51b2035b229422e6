package clients

import (
	"net/http"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestAnE2BCellLeavesNothingOfTheDoorsInNativeCalls(t *testing.T) {
	s := shared(t)
	box := newE2BSandbox(t, s, "X-API-Key", s.Token)
	const probe = "import os\n[os.environ['HOME'], os.getcwd(), kept]"
	door := func(code string) reply {
		return post(t, s.URL+"/execute", encode(map[string]string{"code": code}), "X-Access-Token", box.EnvdAccessToken)
	}
	door("import os; kept = 7; os.mkdir('sub'); os.chdir('sub')").want(t, 200)
	for range 2 {
		door(probe).want(t, 200, `"json":["/home/user","/home/user/sub",7]`)
		native := post(t, s.URL+"/api/v1/sandboxes/"+box.SandboxID+"/executions", encode(map[string]string{"code": probe}),
			"Authorization", "Bearer "+s.Token, "Content-Type", "application/json").want(t, 200, `['/home/sandbox', '/workspace', 7]`)
		if strings.Contains(native.Body, "application/json") {
			t.Errorf("a native value has E2B's forms: %s", native.Body)
		}
	}
}

// On gVisor the sandboxes of a box take turns in one table of mounts.
func TestOnlyE2BSandboxesHaveItsUser(t *testing.T) {
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		s := testkit.StartServer(t, testkit.ServerOptions{Backend: backend})
		const probe = `echo $(whoami) $(id -gn) $(cd /home/user; pwd -P) $(ls /home); touch /home/sandbox/a /home/user/b; ls /workspace; touch /home/c`
		for range 2 {
			box := newE2BSandbox(t, s, "X-API-Key", s.Token)
			post(t, s.URL+"/execute", encode(map[string]string{"code": "print(__import__('subprocess').getoutput('" + probe + "'))"}), "X-Access-Token", box.EnvdAccessToken).
				want(t, 200, `user user /home/user sandbox user\nb\n`, "cannot touch '/home/c'")
			request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodDelete, s.URL+"/sandboxes/"+box.SandboxID, nil))
			request.Header.Set("X-API-Key", s.Token)
			testkit.Must(http.DefaultClient.Do(request)).Body.Close()

			post(t, s.URL+"/api/v1/executions", encode(map[string]string{"code": probe, "language": "bash"}),
				"Authorization", "Bearer "+s.Token, "Content-Type", "application/json").want(t, 200, `sandbox sandbox /workspace sandbox user\nb\n`)
		}
	})
}
