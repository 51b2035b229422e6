package engine_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestAStuckSandboxHoldsUpNoOthersExpiry(t *testing.T) {
	stuck, freed := make(chan struct{}, 1), make(chan struct{})
	r := own(t)
	brief := client.SandboxRequest{TTLSeconds: 2}
	first := r.create(brief)
	r.ledger.stall(func(c *store.Commit) {
		if c.Receipt.Sandbox == first {
			stuck <- struct{}{}
			<-freed
		}
	})
	go func() { _ = r.tryPut(first, "f", "stuck") }()
	<-stuck
	defer close(freed)

	brief.TTLSeconds = 4 // so that the upkeep has met the stuck one by then
	other := r.create(brief)
	r.put(other, "f", "other")
	r.until("the other is deleted by its holder", func() bool {
		_, err := os.Stat(filepath.Join(r.config.BlobDir, "workspaces", other))
		return err != nil && r.Stats().Sandboxes == 1
	})
}

func TestATokensStateIsEnforced(t *testing.T) {
	r, ctx := shared(t), context.Background()
	keeping := func(state client.State) engine.Principal { return engine.Principal{Owner: ann.Owner, Keeps: state} }
	create := func(who engine.Principal, state client.State) (sandbox.Info, error) {
		return r.CreateSandbox(ctx, who, engine.NewSandbox{Request: client.SandboxRequest{State: state}})
	}
	files, none, memory := keeping(client.StateFiles), keeping(client.StateNone), r.memory()
	r.equal("a default", testkit.Must(create(files, "")).State, client.StateFiles)
	r.refused(second(create(files, client.StateMemory)), client.CodeInvalidRequest, "files only")
	r.refused(second(create(none, client.StateFiles)), client.CodeInvalidRequest, "keeps nothing")
	r.refused(second(r.try(ctx, engine.Call{Principal: files, Sandbox: memory})), client.CodeInvalidRequest, "files only")

	r.prints(memory, "x = 1", "")
	for who, id := range map[engine.Principal]string{none: memory, keeping(client.StateMemory): testkit.Must(create(none, "")).ID} {
		got := testkit.Must(r.try(ctx, engine.Call{Principal: who, Sandbox: id, Request: client.Request{Code: "print('x' in dir())"}}))
		r.equal("a call that keeps nothing", []any{got.Stdout, got.signed.Observed.Fresh, got.signed.Requested.Sandbox}, "[False\n true ]")
		r.refused(second(r.PutFile(ctx, who, id, sandbox.Upload{Path: "f", Content: strings.NewReader("")})), client.CodeInvalidRequest, "no files")
		r.refused(second(r.Start(ctx, who, id, client.ProcessRequest{Command: "true"}, nil)), client.CodeInvalidRequest, "state is memory")
	}
}
