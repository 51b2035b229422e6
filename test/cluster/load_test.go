//go:build cluster && linux

package cluster_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
)

// retryable is true of what a client may meet in an outage.
func retryable(err error) bool {
	if problem, ok := errors.AsType[*client.Problem](err); ok {
		return problem.Code == client.CodeUnavailable || problem.Code == client.CodeBusy
	}
	_, cut := errors.AsType[net.Error](err)
	return !errors.Is(err, client.ErrUnverified) && (cut || errors.Is(err, io.ErrUnexpectedEOF))
}

// A load is callers who check each answer, and remember what was acknowledged.
type load struct {
	t       *testing.T
	c       *client.Client
	workers []*worker
	running sync.WaitGroup
	stopped atomic.Bool

	files   []string // of the one worker that has any; each holds its name
	retries atomic.Int64
	losses  atomic.Int64
}

type worker struct {
	sandbox  string
	steps    atomic.Int64
	receipts []*client.Execution
}

func (r *release) startLoad(t *testing.T) *load {
	l := &load{t: t, c: r.service(t)}
	t.Cleanup(l.stop)
	l.start("", l.oneShot)
	l.start(open(t, l.c, client.StateFiles), l.keepsFiles)
	l.start(open(t, l.c, client.StateMemory), l.keepsVariables())
	l.start(open(t, l.c, client.StateMemory), l.keepsVariables())
	l.advance()
	return l
}

func (l *load) start(sandbox string, step func(context.Context, *worker) error) {
	w := &worker{sandbox: sandbox}
	l.workers = append(l.workers, w)
	l.running.Go(func() {
		for ; !l.stopped.Load(); time.Sleep(100 * time.Millisecond) {
			ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
			switch err := step(ctx, w); {
			case err == nil:
				w.steps.Add(1)
			case retryable(err) && ctx.Err() == nil:
				l.retries.Add(1)
			default:
				l.t.Errorf("under load: %v", err)
				l.stopped.Store(true)
			}
			cancel()
		}
	})
}

// advance waits until each worker has finished a step that it began after now.
func (l *load) advance() {
	l.t.Helper()
	var goals []int64
	for _, w := range l.workers {
		goals = append(goals, w.steps.Load()+2)
	}
	await(l.t, func() error {
		for i, w := range l.workers {
			if l.stopped.Load() {
				l.t.FailNow()
			}
			if w.steps.Load() < goals[i] {
				return fmt.Errorf("worker %d gets no answer", i)
			}
		}
		return nil
	})
}

func (l *load) stop() {
	l.stopped.Store(true)
	l.running.Wait()
}

func (l *load) run(ctx context.Context, w *worker, code, stdin string) (*client.Execution, error) {
	result, err := l.c.Do(ctx, client.Request{Code: code, Stdin: stdin}, client.Call{Sandbox: w.sandbox})
	if err != nil {
		return nil, err
	}
	w.receipts = append(w.receipts, result)
	if result.Status != client.StatusOK {
		return nil, fmt.Errorf("an outage was passed off as the code's doing: %s", result.JSON)
	}
	return result, nil
}

func (l *load) oneShot(ctx context.Context, w *worker) error {
	word := rand.Text()
	result, err := l.run(ctx, w, "print(input().lower())", word)
	if err == nil && result.Stdout != strings.ToLower(word)+"\n" {
		return fmt.Errorf("%q is no answer to %s", result.Stdout, word)
	}
	return err
}

// keepsFiles adds a file by upload and one by code, which also reads all the earlier ones.
func (l *load) keepsFiles(ctx context.Context, w *worker) error {
	uploaded, written := rand.Text(), rand.Text()
	if _, err := l.c.PutFile(ctx, w.sandbox, uploaded, strings.NewReader(uploaded)); err != nil {
		return err
	}
	l.files = append(l.files, uploaded)
	_, err := l.run(ctx, w, `
new, *old = input().split()
for name in old:
    assert open(name).read() == name
with open(new, "w") as file:
    file.write(new)`, written+" "+strings.Join(l.files, " "))
	if err == nil {
		l.files = append(l.files, written)
	}
	return err
}

// keepsVariables counts in a variable, which may start again only if the result says so.
func (l *load) keepsVariables() func(context.Context, *worker) error {
	var count, unanswered, generation int64 = 0, 0, 1
	var cut bool // an answer may have been lost on its way
	return func(ctx context.Context, w *worker) error {
		result, err := l.run(ctx, w, "count = globals().get('count', 0) + 1\nprint(count)", "")
		if err != nil {
			_, refused := errors.AsType[*client.Problem](err)
			unanswered, cut = unanswered+1, cut || !refused
			return err
		}
		lost := result.Generation > generation
		if lost {
			count = 0
			l.losses.Add(1)
		}
		var got int64
		_, _ = fmt.Sscan(result.Stdout, &got)
		if got <= count || got > count+unanswered+1 || result.Generation < generation || result.StateLost != lost && !cut {
			return fmt.Errorf("after the count %d in generation %d, and %d failed calls: %s", count, generation, unanswered, result.JSON)
		}
		count, unanswered, generation, cut = got, 0, result.Generation, false
		return nil
	}
}

// audit ends the load, and looks for all that was acknowledged.
func (l *load) audit() {
	t, ctx := l.t, l.t.Context()
	l.stop()
	receipts := 0
	for _, w := range l.workers {
		receipts += len(w.receipts)
		var chain []string
		if w.sandbox != "" {
			history, err := l.c.History(ctx, w.receipts[len(w.receipts)-1].Verified)
			if err != nil {
				t.Fatal(err)
			}
			for _, link := range history {
				chain = append(chain, link.ID)
			}
		}
		for _, result := range w.receipts {
			if slices.Contains(chain, result.Verified.ID) {
				continue
			}
			if _, err := l.c.Receipt(ctx, result.Verified.ID); err != nil || w.sandbox != "" {
				t.Fatalf("the receipt of %s is lost, or not in its chain: %v", result.ID, err)
			}
		}
	}
	for _, name := range l.files {
		if got := download(t, l.c, l.workers[1].sandbox, name); got != name {
			t.Errorf("the file %s holds %q", name, got)
		}
	}
	for _, w := range l.workers[1:] {
		if err := l.c.DeleteSandbox(ctx, w.sandbox); err != nil {
			t.Error(err)
		}
	}
	t.Logf("found all %d receipts and %d files; %d retryable errors, %d declared losses of variables", receipts, len(l.files), l.retries.Load(), l.losses.Load())
}
