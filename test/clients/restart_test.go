package clients

import (
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestTheDoorsSandboxesOutliveARestart(t *testing.T) {
	s := testkit.StartServer(t, testkit.ServerOptions{})
	key, box := []string{"Authorization", "Bearer " + s.Token}, newE2BSandbox(t, s, "X-API-Key", s.Token)
	inside := func(route, body string) reply {
		return post(t, s.URL+route, body, "X-Access-Token", box.EnvdAccessToken)
	}
	newPID := func() string {
		started := inside("/process.Process/Start", frame(`{"process": {"cmd": "true"}}`)).want(t, 200, "exit status 0")
		return regexp.MustCompile(`"pid":\d+`).FindString(started.Body)
	}
	inside("/execute", `{"code": "x = 42"}`).want(t, 200)
	given := map[string]bool{}
	for range 5 {
		given[newPID()] = true
	}
	post(t, s.URL+"/sandboxes/"+box.SandboxID+"/pause", "", key...).want(t, 204)

	// The default is for new sandboxes: one that another token has made keeps its state.
	vertex := strings.TrimPrefix(vertexSandbox(t, s), s.URL)
	made := post(t, s.URL+path.Dir(vertex), "", "x-goog-api-key", s.NewToken(t, "--tenant", "test", "--state", "memory"))
	states := map[string]string{vertex: `"inherited":true`, "/v1/" + decode[operation](t, made.Body).Response.Name: `"restored":true`}
	console := func(sandbox, code string) reply {
		return reply{200, string(vertexOutputs(t, post(t, s.URL+sandbox+":execute", `{"inputs": [`+vertexCode(code)+`]}`, key...))[0].Data)}
	}
	for sandbox := range states {
		console(sandbox, "x = 42")
	}

	testkit.Check(t, s.Stop())
	s.Start(t)
	for sandbox, told := range states {
		console(sandbox, "print(x)").want(t, 200, `"msg_out":"42\n","msg_err":""`, told)
	}
	inside("/execute", `{"code": "x"}`).want(t, 502, "paused")
	for _, status := range []int{201, 200} {
		post(t, s.URL+"/sandboxes/"+box.SandboxID+"/connect", "", key...).want(t, status)
	}
	inside("/execute", `{"code": "x"}`).want(t, 200, `"text":"42"`)
	for range 5 {
		if pid := newPID(); given[pid] {
			t.Errorf("%s was given twice", pid)
		}
	}
}
