package engine_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// shaped has the pool share quick boxes as it does a slower backend's.
func shaped(shape box.Shape) option {
	return func(c *engine.Config) { c.Backend.(*watched).shape = &shape }
}

func TestWhoSharesABox(t *testing.T) {
	for boxes, shape := range map[int]box.Shape{2: {Capacity: 8}, 3: {Capacity: 1, OneOwner: true}, 4: {Capacity: 1, SingleUse: true}} {
		r := own(t, shaped(shape))
		for _, owner := range []engine.Principal{ann, ann, {Owner: store.Owner{Tenant: "acme", Subject: "bob"}}, {Owner: store.Owner{Tenant: "other", Subject: "ann"}}} {
			testkit.Must(r.try(t.Context(), engine.Call{Principal: owner}))
		}
		r.equal("the boxes started", r.Stats().BoxesStarted, boxes)
	}
}

func TestWarmBoxIsUsedAndReplaced(t *testing.T) {
	r := own(t, shaped(box.Shape{Capacity: 1, OneOwner: true}), func(c *engine.Config) { c.Pool.Warm = 1 })
	r.until("one has started", func() bool { return r.backend.moved() > 0 })
	r.backend.kill(0)
	r.until("the dead one is replaced", func() bool { return r.Stats().BoxesLost == 1 && r.Stats().WarmBoxes == 1 })
	started := r.Stats().BoxesStarted
	r.prints("", "print(1)", "1")
	r.equal("the boxes", []any{r.Stats().BoxesStarted - started, r.Stats().Boxes, r.Stats().WarmBoxes}, "[1 2 1]")
}

func TestReadyRunsARealCall(t *testing.T) {
	r := own(t)
	r.ok(r.Ready(t.Context()))
	broken := *r.config.Environment
	broken.Python = "/usr/bin/false"
	r = r.sibling(func(c *engine.Config) { c.Environment = &broken })
	r.refused(r.Ready(t.Context()), client.CodeUnavailable, "could not be started")
	r.refused(second(r.try(t.Context(), engine.Call{})), client.CodeUnavailable, "could not be started")
}

func TestOneTenantsVariablesLeaveBoxesForOthers(t *testing.T) {
	r := own(t, shaped(box.Shape{Capacity: 1, OneOwner: true}), func(c *engine.Config) { c.Pool.MaxBoxes = 4 })
	for range 3 {
		r.run(r.memory(), "x = 1")
	}
	r.refused(second(r.try(t.Context(), engine.Call{Sandbox: r.memory()})), client.CodeBusy, "memory sandboxes")
	testkit.Must(r.try(t.Context(), engine.Call{Principal: engine.Principal{Owner: store.Owner{Tenant: "other"}}}))
}

func TestIdleBoxesAreReclaimed(t *testing.T) {
	r := own(t, shaped(box.Shape{Capacity: 1}), func(c *engine.Config) { c.Pool.Idle = time.Millisecond })
	files, memory := r.files(), r.memory()
	r.prints(memory, "x = 1", "")
	r.prints(files, "import os; os.mkdir('d'); open('f', 'w').write('#!/bin/sh\\necho F'); os.chmod('f', 0o755)", "")
	r.until("only variables keep a box", func() bool { return r.Stats().Boxes == 1 && r.Stats().Sandboxes == 1 })
	r.prints(memory, "print(x)", "1")
	r.equal("the files", r.prints(files, "import os; os.rmdir('d'); os.system('./f')", "F").paths(), "")
	r.wantChain(files, "execution", "execution")
}

func TestFullPoolTakesBoxesFromIdleSandboxes(t *testing.T) {
	r := own(t, shaped(box.Shape{Capacity: 1, OneOwner: true}), func(c *engine.Config) { c.Pool.MaxBoxes = 2 })
	memory, files := r.memory(), r.files()
	r.prints(memory, "x = 1", "")
	r.prints(files, "open('f', 'w').write('F')", "")
	testkit.Must(r.try(t.Context(), engine.Call{Principal: engine.Principal{Owner: store.Owner{Tenant: "other"}}}))

	// A box that a call is using will be free, so the next call waits for it.
	running := r.sleep("")
	waited := make(chan error)
	go func() {
		waited <- second(r.try(t.Context(), engine.Call{Sandbox: files, Request: client.Request{Code: "open('f')"}}))
	}()
	r.until("it is admitted", func() bool { return r.Stats().Running == 2 })
	r.ok(r.Cancel(t.Context(), ann.Scope(), running.id))
	r.ok(<-waited)

	// One that holds variables will not.
	r.prints(r.memory(), "x = 2", "")
	r.refused(second(r.try(t.Context(), engine.Call{})), client.CodeBusy, "boxes")
	r.prints(memory, "print(x)", "1")
}

func TestQueueIsBoundedAndNotTheCodesTime(t *testing.T) {
	r := own(t, func(c *engine.Config) { c.Quotas = admission.Quotas{TenantRunning: 1, TenantQueue: 1} })
	running := r.sleep("")
	queued := make(chan answer)
	go func() { queued <- testkit.Must(r.try(t.Context(), engine.Call{})) }()
	r.until("it queues", func() bool { return r.Stats().Queued == 1 })
	r.equal("the wait", r.refused(second(r.try(t.Context(), engine.Call{})), client.CodeBusy, "waiting").RetryAfter, time.Second)
	testkit.Must(r.try(t.Context(), engine.Call{Principal: engine.Principal{Owner: store.Owner{Tenant: "other"}}}))

	freed := time.Now()
	r.ok(r.Cancel(t.Context(), ann.Scope(), running.id))
	if got := <-queued; got.Status != client.StatusOK || got.signed.Observed.Started.Before(freed.Truncate(time.Millisecond)) {
		t.Errorf("the queued call started at %v, before %v: %v", got.signed.Observed.Started, freed, got)
	}
}

func TestChangedEnvironmentReplacesItsZygotes(t *testing.T) {
	venv := filepath.Join(testkit.Must(os.MkdirTemp(testkit.Dir(), "env")), "venv")
	if out, err := exec.Command(testkit.Python(t), "-m", "venv", "--without-pip", venv).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	site := testkit.Must(filepath.Glob(filepath.Join(venv, "lib/*/site-packages")))[0]
	install := func(version string) {
		old, _ := filepath.Glob(filepath.Join(site, "shop*"))
		info := filepath.Join(site, "shop-"+version+".dist-info")
		for _, name := range old {
			testkit.Must(0, os.RemoveAll(name))
		}
		testkit.Must(0, os.Mkdir(info, 0o755))
		testkit.Must(0, os.WriteFile(filepath.Join(info, "METADATA"), []byte("Name: shop\nVersion: "+version+"\n"), 0o644))
		testkit.Must(0, os.WriteFile(filepath.Join(site, "shop.py"), []byte("version = "+version), 0o644))
	}
	install("1")
	r := own(t, func(c *engine.Config) {
		c.Environment, c.Preload = testkit.Must(environment.Find(t.Context(), filepath.Join(venv, "bin/python"), cacheDir())), []string{"shop"}
	})
	const code = "import shop; print(shop.version)"
	files, memory := r.files(), r.memory()
	before := r.prints("", code, "1").signed.Observed.Environment
	r.prints(files, code, "1")
	r.prints(memory, code, "1")

	install("22")
	r.until("the change is seen", func() bool {
		env := testkit.Must(r.Environment(t.Context(), ""))
		return len(env.Packages) == 1 && env.Packages[0].Version == "22"
	})
	r.equal("a new digest", r.prints("", code, "22").signed.Observed.Environment != before, true)
	r.prints(files, code, "22")
	r.equal("a live interpreter's digest", r.prints(memory, code, "1").signed.Observed.Environment, before)
}

func TestChoiceOfZygoteChangesNoResult(t *testing.T) {
	env := testkit.Must(environment.Find(t.Context(), testkit.DataPython(t), cacheDir()))
	bare := own(t, func(c *engine.Config) { c.Environment = env })
	warm := bare.sibling(func(c *engine.Config) { c.Preload = []string{"numpy"} })
	files := warm.files()
	for _, request := range []client.Request{
		{Code: "import numpy as np; np.random.seed(1); print(np.random.rand(), np.float64(1) / 0); np.arange(3)[7]"},
		{Code: "import sys; print('numpy' in sys.modules); import numpy; print('numpy.linalg' in sys.modules)"},
		{Code: "import os, numpy; print(sorted(os.environ), os.environ['TZ'])", Env: map[string]string{"TZ": "Asia/Tokyo"}},
	} {
		seen := func(a answer) []any { return []any{a.Status, a.Stdout, a.Stderr, fmt.Sprint(a.Error)} }
		want := seen(bare.do("", request))
		bare.equal("a preloaded one-shot", seen(warm.do("", request)), want)
		bare.equal("a preloaded sandbox", seen(warm.do(files, request)), want)
	}
	const draw = "import numpy; print(numpy.random.randint(1 << 62))"
	if first := warm.run("", draw).Stdout; !strings.HasSuffix(first, "\n") || first == warm.run("", draw).Stdout {
		t.Errorf("two sandboxes drew %q", first)
	}
}
