//go:build cluster && linux

package cluster_test

import (
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// processes goes through the service, so that requests about one process reach both replicas.
func (r *release) processes(t *testing.T) {
	c, ctx := r.service(t), t.Context()
	sandbox := open(t, c, client.StateMemory)
	defer c.DeleteSandbox(ctx, sandbox) //nolint:errcheck // it expires
	exec := func(request client.ProcessRequest, stdin, want string) {
		t.Helper()
		ended, err := c.Exec(ctx, sandbox, request, client.ExecOptions{Stdin: strings.NewReader(stdin)})
		testkit.Check(t, err)
		if got := string(ended.Status) + " " + string(ended.Stdout); got != want {
			t.Errorf("%s gave %q and %q, want %q", ended.Command, got, ended.Stderr, want)
		}
	}
	exec(client.ProcessRequest{Argv: []string{"cat"}}, "\x00\xff", "exited \x00\xff")
	exec(client.ProcessRequest{Command: "stty size >size", Terminal: &client.Terminal{Cols: 90, Rows: 20}}, "", "exited ")
	exec(client.ProcessRequest{Command: "(setsid sleep 600 & echo $! >daemon); sleep 600", TimeoutSeconds: 2}, "", "timeout ")
	exec(client.ProcessRequest{Command: "while kill -0 $(<daemon); do sleep 0.1; done; cat size", TimeoutSeconds: 30}, "", "exited 20 90\n")

	survivor := testkit.Must(c.Start(ctx, sandbox, client.ProcessRequest{Command: "read -r word; exit $word"}))
	if crash := testkit.Must(c.RunIn(ctx, sandbox, client.Request{Code: "import os; os.abort()"})); !crash.StateLost {
		t.Errorf("the crash gave %+v", crash.Result)
	}
	expect(t, c, sandbox, "print(1)", "1\n")
	testkit.Check(t, survivor.Send(ctx, []byte("7\n"), true))
	if ended := testkit.Must(survivor.Wait(ctx)); ended.ExitCode == nil || *ended.ExitCode != 7 {
		t.Errorf("the process beside the crash ended as %+v", ended)
	}
}
