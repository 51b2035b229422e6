package service

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

// The fixtures were written by the release that had the format: see testdata/format1/make.
func TestAHomeOfFormat1OpensWhole(t *testing.T) {
	for _, database := range []string{"sqlite", "postgres"} {
		t.Run(database, func(t *testing.T) {
			options := testkit.ServerOptions{Home: t.TempDir()}
			read := func(name string) []byte { return testkit.Must(os.ReadFile(filepath.Join(options.Home, name))) }
			testkit.Must(exec.Command("tar", "-xzf", "testdata/format1/"+database+".tar.gz", "--no-same-owner", "-C", options.Home).Output())
			if database == "postgres" {
				url := storetest.StartPostgres(t).NewDatabase(t)
				conn := testkit.Must(pgx.Connect(t.Context(), url))
				defer conn.Close(t.Context())
				testkit.Must(conn.Exec(t.Context(), string(read("dump.sql"))))
				options.Env = []string{"SEALBOX_DATABASE=" + url}
			}
			s := testkit.StartServer(t, options)
			c := caller{server: s, token: strings.TrimSpace(string(read("token")))}

			for _, state := range []string{"files", "memory"} {
				_, last, err := receipt.OpenResult(read(state+".json"), testkit.Must(receipt.ParseKeys(s.PublicKey)))
				if err != nil {
					t.Fatal(err)
				}
				id := last.Requested.Sandbox
				c.wantFile(t, id, "in/caf%C3%A9.txt", "uploaded")
				run := c.try(t, id, client.Request{Language: client.Bash, Limits: patient, Code: "find . -mindepth 1 -printf '%y %m %P\\n' | sort -k3; src/run; ln -s src link"})
				if want := "f 644 blank\nd 755 empty\nd 755 in\nf 644 in/café.txt\nd 755 src\nf 755 src/run\nran\n"; run.Stdout != want {
					t.Errorf("the %s sandbox has\n%s%s", state, run.Stdout, run.Stderr)
				}
				if asked := run.Verified.Requested; asked.Workspace != last.Observed.Workspace || asked.Limits.WorkspaceEntries != 250_000 {
					t.Errorf("the old workspace is %s, and the new call has %+v", last.Observed.Workspace, asked)
				}
				if chain := testkit.Must(c.client().History(t.Context(), run.Verified)); chain[2].ID != last.ID {
					t.Errorf("the old receipt is not in the chain %v", chain)
				}
				s.Kill()
				s.Start(t)
				c.wantFile(t, id, "link/run", "echo ran\n")
			}
		})
	}
}
