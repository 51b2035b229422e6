package clients

import (
	"strings"
	"testing"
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
		door(probe).want(t, 200, `"json":["/home/user","/workspace/sub",7]`)
		native := post(t, s.URL+"/api/v1/sandboxes/"+box.SandboxID+"/executions", encode(map[string]string{"code": probe}),
			"Authorization", "Bearer "+s.Token, "Content-Type", "application/json").want(t, 200, `['/home/sandbox', '/workspace', 7]`)
		if strings.Contains(native.Body, "application/json") {
			t.Errorf("a native value has E2B's forms: %s", native.Body)
		}
	}
}
