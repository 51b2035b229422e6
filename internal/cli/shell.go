package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/limits"
)

type shellFlags struct {
	engine  engineFlags
	server  serverFlags
	limits  limitFlags
	network networkFlags

	command, cwd, attach string
	variables            []string
}

func shellCommand() *cobra.Command {
	f := shellFlags{limits: limitFlags{}}
	cmd := &cobra.Command{
		Use:   "shell [SANDBOX]",
		Short: "Open a shell in a sandbox",
		Long: `Shell runs bash in a new sandbox, which ends with it, or in the memory sandbox of that id.
It uses the server of --server or $SEALBOX_URL, and needs none for a new sandbox.

Type ~. at the start of a line to detach. Without a terminal, bash reads your stdin.
It exits as the shell did, or with 124 on a timeout, and 125 if sealbox itself fails.`,
		Example: `  sealbox shell
  sealbox shell SANDBOX -c 'tail -f build.log'
  sealbox shell SANDBOX --attach PROCESS`,
		Annotations: map[string]string{failureCode: strconv.Itoa(exitFailure)},
		Args:        checked(cobra.MaximumNArgs(1)),
		RunE:        f.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.command, "command", "c", "", "run this `LINE` instead of a shell")
	flags.StringVar(&f.cwd, "cwd", "", "begin in this `DIR` of the sandbox (default: the workspace)")
	flags.StringArrayVar(&f.variables, "var", nil, "set an environment variable, as `NAME=VALUE`; repeatable")
	flags.StringVar(&f.attach, "attach", "", "go back to the terminal of this `PROCESS`")
	for _, other := range []string{"command", "cwd", "var"} {
		cmd.MarkFlagsMutuallyExclusive("attach", other)
	}
	for _, l := range limits.All {
		if l.Fixed {
			f.limits.add(flags, l, l.Flag, "limit the "+l.About, l.Default, true)
		}
	}
	f.engine.add(cmd)
	f.server.add(cmd)
	f.network.add(cmd)
	flags.SortFlags = false
	return cmd
}

func (f *shellFlags) run(cmd *cobra.Command, args []string) (err error) {
	given := cmd.Flags().Changed
	if !slices.ContainsFunc([]string{"server", "backend", "python", "policy"}, given) {
		f.server.url = os.Getenv("SEALBOX_URL")
	}
	s := &shell{
		attach: f.attach, local: f.server.url == "", terminal: term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())),
		wanted:  client.SandboxRequest{State: client.StateMemory, Environment: f.engine.env, Limits: f.limits.limits(), Network: f.network.asked()},
		request: client.ProcessRequest{Command: f.command, Cwd: f.cwd},
	}
	if !given("command") {
		s.request.Argv = []string{"bash"}
	}
	if s.request.Env, err = parseVariables(cmd, "var", f.variables); err != nil {
		return err
	}
	if len(args) > 0 {
		s.sandbox = args[0]
	}
	switch {
	case len(args) > 0 && s.sandbox == "", given("attach") && f.attach == "", given("command") && f.command == "":
		return usageError(cmd, errors.New("the sandbox, the process or the command is empty"))
	case s.local && (s.sandbox != "" || given("token") || given("key")):
		return usageError(cmd, errors.New("a sandbox's id, --token and --key need --server or SEALBOX_URL"))
	case s.sandbox != "" && (given("env") || given("allow") || given("secret") || s.wanted.Limits != client.Limits{}):
		return usageError(cmd, errors.New("--allow, --secret, --env and the limits are for a new sandbox"))
	case f.attach != "" && (s.sandbox == "" || !s.terminal):
		return usageError(cmd, errors.New("--attach needs a sandbox's id, and a terminal"))
	}

	ctx, cancel := interruptible(cmd.Context(), syscall.SIGHUP, syscall.SIGQUIT)
	defer cancel(nil)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // so that the sandbox is ended when stdout's reader has gone
	if s.local {
		err = f.withOwnServer(ctx, func(c *client.Client) error { return s.run(ctx, c) })
	} else {
		var c *client.Client
		if c, err = f.server.client(); err == nil {
			err = s.run(ctx, c)
			err = withHint(err, remoteHint(err))
		}
	}
	if failed, ok := errors.AsType[*os.PathError](err); ok && errors.Is(failed, syscall.EPIPE) {
		return exitSignal + exitCode(syscall.SIGPIPE)
	}
	return cmp.Or(context.Cause(ctx), err)
}

// A shell is one run of the command.
type shell struct {
	sandbox, attach string // ids, if they were given
	local, terminal bool
	wanted          client.SandboxRequest
	request         client.ProcessRequest

	keep bool // the new sandbox, as its user has not finished with it
}

func (s *shell) run(ctx context.Context, c *client.Client) error {
	if s.sandbox == "" {
		made, err := c.CreateSandbox(ctx, s.wanted)
		if err != nil {
			return err
		}
		s.sandbox = made.ID
		go keepAlive(ctx, c, made)
		defer func() {
			if !s.keep || s.local {
				tidy(ctx, func(ctx context.Context) error { return c.DeleteSandbox(ctx, made.ID) })
			}
		}()
	}
	var end *client.ProcessState
	if s.terminal {
		var err error
		if end, err = s.converse(ctx, c); end == nil {
			return err
		}
	} else {
		result, err := c.Exec(ctx, s.sandbox, s.request, client.ExecOptions{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr})
		if err != nil {
			return err
		}
		end = result.ProcessState
	}
	if end.Status != client.StatusExited {
		say("the shell ended as %s (%s)", end.Status, cmp.Or(end.LimitHit, end.Reason, "signal "+strconv.Itoa(end.Signal)))
		if s.keep = s.terminal && !s.local; s.keep {
			say("its files are kept until the sandbox expires: sealbox shell %s", s.sandbox)
		}
	}
	return exitCodeOf(&client.Result{Status: end.Status, ExitCode: end.ExitCode, Signal: end.Signal})
}

// converse returns no ending if the user has detached, or on a failure.
func (s *shell) converse(ctx context.Context, c *client.Client) (end *client.ProcessState, err error) {
	t := &terminal{process: c.Attach(s.sandbox, s.attach)}
	if s.attach != "" {
		err = t.rejoin(ctx)
	} else {
		t.size = windowSize()
		s.request.Terminal = &t.size
		t.process, err = c.Start(ctx, s.sandbox, s.request)
	}
	if err != nil {
		return nil, err
	}
	if s.local {
		say("a new sandbox, which ends with this shell, or with ~. at the start of a line")
	} else {
		say("sandbox %s; ~. at the start of a line detaches", s.sandbox)
	}
	if err = t.relay(ctx); err == nil {
		end, err = t.process.Wait(ctx)
	}
	switch {
	case ctx.Err() != nil && s.attach == "":
		tidy(ctx, t.process.Kill)
	case err != nil && !s.local:
		s.keep = true
		say("to go back to it: sealbox shell %s --attach %s", s.sandbox, t.process.ID)
	}
	if errors.Is(err, errDetached) {
		return nil, nil //nolint:nilnil // as said above
	}
	return end, err
}

func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "sealbox:", printable(fmt.Sprintf(format, args...)))
}

// tidy ends something on the way out, also after a signal.
func tidy(ctx context.Context, end func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelGrace)
	defer cancel()
	_ = end(ctx) // or else it expires
}

// keepAlive renews a sandbox until ctx ends.
func keepAlive(ctx context.Context, c *client.Client, made *client.Sandbox) {
	life := max(made.ExpiresAt.Sub(made.CreatedAt).Truncate(time.Second), time.Second)
	for ticks := time.Tick(life / 4); ; {
		select {
		case <-ticks:
			_, _ = c.SetTTL(ctx, made.ID, life) // the next tick tries again
		case <-ctx.Done():
			return
		}
	}
}
