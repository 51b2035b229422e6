package service

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestEnvIsEncryptedWithTheHomesKey(t *testing.T) {
	const secret = "correct-horse-battery"
	s := start(t)
	c := callerOf(s)
	id := c.sandbox(t, client.SandboxRequest{Env: map[string]string{"KEY": secret}})
	decode[any](t, c.send(t, "POST /api/v1/sandboxes/"+id+"/snapshots", `{}`), http.StatusCreated)
	decode[any](t, c.send(t, "POST /api/v1/sandboxes/"+id+"/forks", `{}`), http.StatusCreated)
	decode[any](t, c.send(t, "POST /sandboxes", `{"templateID": "base", "envVars": {"KEY": "`+secret+`"}}`, "X-API-Key", c.token), http.StatusCreated)
	s.Kill()
	for _, file := range testkit.Must(filepath.Glob(filepath.Join(s.Home, "sealbox.db*"))) {
		if bytes.Contains(testkit.Must(os.ReadFile(file)), []byte(secret)) {
			t.Errorf("%s holds the secret", file)
		}
	}

	keyFile := filepath.Join(s.Home, "keys", "database.key")
	refused := func(why string) {
		t.Helper()
		said, err := s.Command("serve", "--listen", "nowhere", "--python", testkit.Python(t)).CombinedOutput()
		if err == nil || !strings.Contains(string(said), keyFile) || !strings.Contains(string(said), why) {
			t.Errorf("got %v: %s", err, said)
		}
	}
	testkit.Check(t, os.Rename(keyFile, keyFile+".away"))
	refused("is missing")
	testkit.Check(t, os.WriteFile(keyFile, []byte(strings.Repeat("ab", 32)), 0o600))
	refused("another key")
	testkit.Check(t, os.WriteFile(keyFile, []byte("short"), 0o600))
	refused("64 hexadecimal digits")

	testkit.Check(t, os.Rename(keyFile+".away", keyFile))
	s.Start(t)
	c.run(t, id, "import os; print(os.environ['KEY'])", secret+"\n")
}
