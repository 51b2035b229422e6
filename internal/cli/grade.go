package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/limits"
)

// mostGradeAttempts is for a failure of the server or the connection. A server that is only busy is asked until it has room.
const mostGradeAttempts = 4

type gradeFlags struct {
	engine   engineFlags
	server   serverFlags
	limits   limitFlags
	problems string
	jobs     int
}

// A grader returns a grading, and its JSON.
type grader func(context.Context, client.GradeRequest) (*client.Grading, []byte, error)

func gradeCommand() *cobra.Command {
	f := gradeFlags{limits: limitFlags{}}
	cmd := &cobra.Command{
		Use:   "grade FILE.jsonl",
		Short: "Judge solutions by tests or cases that they cannot reach",
		Long: `Grade judges each line of a file, which may be gzipped; - is stdin. A line has code,
and either tests and names or cases, as POST /gradings takes them. It may instead have
HumanEval's prompt, completion, test and entry_point.

It prints a signed grading for each line, in order, and a summary on stderr. It exits 0
if every line got a verdict, whichever that was.`,
		Example: "  sealbox grade samples.jsonl --problems HumanEval.jsonl.gz --timeout 3 > graded.jsonl",
		Args:    checked(cobra.ExactArgs(1)),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.problems, "problems", "", "take what a line lacks from the one with its task_id in this `FILE`")
	flags.IntVar(&f.jobs, "jobs", runtime.GOMAXPROCS(0), "gradings at once")
	for _, l := range limits.All {
		if l.Name == "timeout_seconds" || l.Name == "memory_mib" {
			f.limits.add(flags, l, l.Flag, "unless a line has its own, limit the "+l.About, l.Default, true)
		}
	}
	f.engine.add(cmd)
	f.server.add(cmd)
	return cmd
}

func (f *gradeFlags) run(cmd *cobra.Command, name string) error {
	if f.jobs < 1 {
		return usageError(cmd, errors.New("--jobs must be above zero"))
	}
	tasks, err := readGradeTasks(name, f.problems)
	if err != nil {
		return err
	}
	for i := range tasks {
		request := &tasks[i].request
		if request.Limits = limits.Fill(request.Limits, f.limits.limits()); request.Environment == "" {
			request.Environment = f.engine.env
		}
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	open := f.local
	if cmd.Flags().Changed("server") {
		open = f.remote
	}
	grade, done, err := open(ctx)
	if err != nil {
		return err
	}
	defer done()
	return f.gradeAll(ctx, grade, tasks, cmd.OutOrStdout(), newGradeTally(cmd.ErrOrStderr(), len(tasks)))
}

func (f *gradeFlags) remote(context.Context) (_ grader, done func(), err error) {
	c, err := f.server.client()
	return func(ctx context.Context, request client.GradeRequest) (*client.Grading, []byte, error) {
		got, err := c.Grade(ctx, request)
		if err != nil {
			return nil, nil, withHint(err, remoteHint(err))
		}
		return got.Grading, got.JSON, nil
	}, func() {}, err
}

type gradeOutcome struct {
	grading *client.Grading
	json    []byte
	err     error
}

func (f *gradeFlags) gradeAll(ctx context.Context, grade grader, tasks []gradeTask, out io.Writer, tally *gradeTally) error {
	ctx, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer func() { cancel(); workers.Wait(); tally.summarize() }()
	outcomes, queue := make([]chan gradeOutcome, len(tasks)), make(chan int, len(tasks))
	for i := range tasks {
		outcomes[i] = make(chan gradeOutcome, 1)
		queue <- i
	}
	close(queue)
	for range min(f.jobs, len(tasks)) {
		workers.Go(func() {
			for i := range queue {
				outcomes[i] <- patiently(ctx, grade, tasks[i].request)
			}
		})
	}
	for i, task := range tasks {
		got := <-outcomes[i]
		problem, refused := errors.AsType[*client.Problem](got.err)
		if got.err != nil && (!refused || problem.Code == client.CodeUnauthenticated || ctx.Err() != nil) {
			return fmt.Errorf("stopped at %s: %w", task.place, got.err) // no later line would fare better
		}
		if refused {
			got.json, _ = json.Marshal(problem) // it came from JSON, or is made for that
		}
		tally.add(task.place, got)
		if err := printASCII(out, got.json); err != nil {
			return err
		}
	}
	if tally.ungraded > 0 {
		return exitCode(1)
	}
	return nil
}

func patiently(ctx context.Context, grade grader, request client.GradeRequest) (got gradeOutcome) {
	for failures := 0; ctx.Err() == nil; {
		got.grading, got.json, got.err = grade(ctx, request)
		var problem *client.Problem
		if !errors.As(got.err, &problem) {
			if !wasCutOff(got.err) {
				return got
			}
			problem = &client.Problem{Code: client.CodeUnavailable}
		}
		if problem.Code != client.CodeBusy {
			if failures++; problem.Code != client.CodeUnavailable || failures == mostGradeAttempts {
				return got
			}
		}
		select {
		case <-time.After(max(problem.RetryAfter, time.Second)):
		case <-ctx.Done():
		}
	}
	return gradeOutcome{err: context.Cause(ctx)}
}

// wasCutOff reports whether a connection failed, as when a server restarts. A grading changes nothing, so it can be sent again.
func wasCutOff(err error) bool {
	return errors.As(err, new(*net.OpError)) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
