package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
)

// The exit codes that are not the code's own, as timeout(1) and shells have them.
const (
	exitTimeout = 124
	exitFailure = 125
	exitSignal  = 128
	sigkill     = 9
)

type runFlags struct {
	engine  engineFlags
	server  serverFlags
	request requestFlags
	network networkFlags

	sandbox, out string
	json         bool
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run {FILE | -c CODE | -} [-- ARG...]",
		Short: "Run a script in a fresh sandbox",
		Long: `Run runs a script in a fresh sandbox, with none of your files but those given
with --file, and no host but those given with --allow. It needs no server.

It streams the output and exits as Python would, or with 124 on a timeout, and
125 if sealbox itself fails or refuses.`,
		Example: `  sealbox run -c 'print(1+1)'
  sealbox run analysis.py --file sales.csv --out results
  sealbox run analysis.py --json > result.json && sealbox verify result.json`,
		Annotations: map[string]string{failureCode: strconv.Itoa(exitFailure)},
		RunE:        f.run,
	}
	f.request.add(cmd)
	cmd.Flags().BoolVar(&f.json, "json", false, "print the signed result instead of the output, and exit 0 whenever there is one")
	cmd.Flags().StringVar(&f.out, "out", "", "save the figures and the files that the code made in this `DIR`")
	f.engine.add(cmd)
	f.server.add(cmd)
	f.network.add(cmd)
	cmd.Flags().StringVar(&f.sandbox, "sandbox", "", "with --server, run in the kept sandbox of this `ID`")
	cmd.Flags().SortFlags = false
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, args []string) error {
	debug.SetGCPercent(400) // A short run then needs no collection.
	execute := f.local
	if cmd.Flags().Changed("server") {
		execute = f.remote
	} else if f.sandbox != "" || f.server.token != "" || len(f.server.keys) > 0 {
		return usageError(cmd, errors.New("--sandbox, --token and --key need --server"))
	}
	req, err := f.request.build(cmd, args)
	if err != nil {
		return err
	}
	req.Network = f.network.asked()
	if !cmd.Flags().Changed("stdin") && missesStdin(req.CodeBytes()) {
		fmt.Fprintln(cmd.ErrOrStderr(), "sealbox: the code gets an empty stdin; pass yours on with --stdin -")
	}
	out, err := openOut(f.out, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	defer out.close()

	ctx, cancel := interruptible(cmd.Context())
	defer cancel(nil)
	stdout := &stream{to: cmd.OutOrStdout(), cancel: cancel}
	stderr := &stream{to: cmd.ErrOrStderr(), cancel: cancel}
	if f.json {
		stdout.to, stderr.to = io.Discard, io.Discard
	}
	run, err := execute(ctx, req, outputs{stdout, stderr, out})
	if err := errors.Join(stdout.err, stderr.err); err != nil {
		return fmt.Errorf("cannot write the output: %w", cause(err))
	}
	if code, ok := errors.AsType[exitCode](context.Cause(ctx)); ok && (err != nil || !f.json) {
		return code
	}
	if err != nil {
		return err
	}

	if f.json {
		if err := printResult(cmd.OutOrStdout(), run); err != nil {
			return fmt.Errorf("cannot write the result: %w", cause(err))
		}
		return out.save(run.Result)
	}
	notes := remarks(run.Result, cmd.Flags().Changed("stdin"), f.out != "")
	if stderr.open && (len(notes) > 0 || f.out != "") {
		fmt.Fprintln(cmd.ErrOrStderr())
	}
	if e := run.Error; e != nil && f.sandbox != "" && run.ExitCode == nil {
		fmt.Fprint(cmd.ErrOrStderr(), e.Traceback) // a cell's is not in its stderr
	}
	for _, note := range notes {
		fmt.Fprintln(cmd.ErrOrStderr(), "sealbox:", printable(note))
	}
	if err := out.save(run.Result); err != nil {
		return err
	}
	return exitCodeOf(run.Result)
}

// outputs are where a running call's products go.
type outputs struct {
	stdout, stderr *stream
	folder         *outFolder
}

// printResult prints a result's JSON as it came, if it came as that.
func printResult(w io.Writer, run *client.Execution) error {
	if run.JSON == nil {
		return printJSON(w, run.Result)
	}
	return printASCII(w, run.JSON)
}

// interruptible ends a context at the first Ctrl-C, SIGTERM or other given signal,
// with the exit code as its cause. A second one ends the process.
func interruptible(parent context.Context, others ...os.Signal) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, append(others, os.Interrupt, syscall.SIGTERM)...)
	go func() {
		defer signal.Stop(signals)
		select {
		case s := <-signals:
			cancel(exitCode(exitSignal + int(s.(syscall.Signal))))
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// A stream passes output on, and ends the call if it cannot.
type stream struct {
	to     io.Writer
	cancel context.CancelCauseFunc
	err    error
	open   bool // its last line is unfinished
}

func (s *stream) Write(p []byte) (int, error) {
	if s.err == nil && len(p) > 0 {
		s.open = p[len(p)-1] != '\n'
		if _, s.err = s.to.Write(p); s.err != nil {
			s.cancel(s.err)
		}
	}
	return len(p), nil
}

func exitCodeOf(res *client.Result) exitCode {
	switch {
	case res.Status == client.StatusTimeout:
		return exitTimeout
	case res.Status == client.StatusOutOfMemory:
		return exitSignal + sigkill
	case res.Status == client.StatusCancelled:
		return exitSignal + exitCode(syscall.SIGINT)
	case res.Signal != 0:
		return exitSignal + exitCode(res.Signal)
	case res.ExitCode != nil:
		return exitCode(*res.ExitCode)
	case res.Status == client.StatusOK:
		return 0
	}
	return 1
}
