package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/internal/backup"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/server"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/timerslack"
)

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the service",
		Long: `Run the service: sealbox's HTTP API, with Vertex AI's, E2B's, MCP and SandboxFusion's on the same port.

Each flag is also a variable (--max-memory is SEALBOX_MAX_MEMORY) and a key of the
config file (max_memory). A flag beats a variable, and a variable beats the file.`,
		Args: checked(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.serve(cmd, func(ctx context.Context, s *server.Server, h home.Home) error {
				greet(ctx, cmd, s, h)
				return nil
			})
		},
	}
	f.add(cmd)
	return cmd
}

// serve runs the service until a signal comes or the command's context ends. It calls announce once calls are taken.
func (f *serveFlags) serve(cmd *cobra.Command, announce func(context.Context, *server.Server, home.Home) error) error {
	if err := f.resolve(cmd); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // the log's reader may leave
	timerslack.Widen()

	h, err := home.Open()
	if err != nil {
		return err
	}
	if f.server.ReplicaListen == "" {
		lock, err := lockHome(h)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	if _, err := os.Lstat(h.Path(backup.Staging)); err == nil {
		return withHint(fmt.Errorf("a restore into %s has not finished", h), "if it was cut short, restore again, into an empty home and database")
	}
	config, err := f.config(ctx, cmd, h)
	if err != nil {
		return err
	}
	s, err := server.Start(ctx, config)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil //nolint:nilerr // it was told to stop
	case errors.Is(err, syscall.EADDRINUSE):
		return withHint(err, "choose another port, as in --listen 127.0.0.1:8081")
	case err != nil:
		return err
	}
	if err := writeServed(h, config.Database.Address, f.engine.env); err != nil {
		config.Log.WarnContext(ctx, "`sealbox env` will need this server's settings to find its sandboxes", "error", err)
	}
	if cmd.Flags().Changed("preload") {
		s.CheckPreload(ctx)
	}
	if err := announce(ctx, s, h); err != nil {
		return errors.Join(err, s.Close())
	}

	select {
	case <-ctx.Done():
	case err = <-s.Failed():
	}
	// A second signal cuts the drain short.
	again, stopAgain := signal.NotifyContext(context.WithoutCancel(ctx), syscall.SIGTERM, syscall.SIGINT)
	defer stopAgain()
	s.Drain(again)
	return errors.Join(err, s.Close())
}

func (f *serveFlags) config(ctx context.Context, cmd *cobra.Command, h home.Home) (config server.Config, err error) {
	config = f.server
	config.Version, config.Home, config.DatabaseKey = version(), string(h), h.DatabaseKey()
	if config.Log, err = server.NewLog(cmd.ErrOrStderr(), f.logLevel, f.logFormat); err != nil {
		return config, err
	}
	followed, err := policy.Open(f.engine.policy, config.Log)
	if err != nil {
		return config, err
	}
	unjudged := f.engine
	unjudged.policy = ""
	if config.Engine, config.Keys, err = unjudged.config(ctx, h); err != nil {
		return config, err
	}
	e := &config.Engine
	if followed != nil {
		e.Policy = followed
	}
	e.Log, e.BlobDir = config.Log, h.Path("data")
	f.apply(cmd, e)
	return config, nil
}

// lockHome keeps out a second server, which would take the first one's sandboxes from under it.
func lockHome(h home.Home) (io.Closer, error) {
	folder, err := os.Open(string(h))
	if err != nil {
		return nil, err
	}
	// One that was just killed may take a moment to let go.
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		// Any other error says that the file system has no locks.
		if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return folder, nil
		}
		if time.Now().After(deadline) {
			folder.Close()
			return nil, withHint(fmt.Errorf("another `sealbox serve` is using %s", h), "stop it, or give this one another SEALBOX_HOME")
		}
	}
}

// greet says where the server is and, while it has no token, how to make a first call.
func greet(ctx context.Context, cmd *cobra.Command, s *server.Server, h home.Home) {
	text := "sealbox is listening on " + s.URL + "\n"
	tokens, err := s.Store.Tokens(ctx)
	if err == nil && !slices.ContainsFunc(tokens, func(t store.Token) bool { return t.RevokedAt.IsZero() }) {
		text += fmt.Sprintf(`
There is no token yet. In another terminal, make one and run some code:

  export SEALBOX_TOKEN=$(%s)
  curl %s/api/v1/executions -H "Authorization: Bearer $SEALBOX_TOKEN" -d '{"code": "print(6 * 7)"}'

`, tokenCommandLine(cmd, h), s.URL)
	}
	fmt.Fprint(cmd.OutOrStdout(), text)
}

// tokenCommandLine makes a token in this server's store, from a shell that has none of its settings.
func tokenCommandLine(cmd *cobra.Command, h home.Home) string {
	line := shellWord(programName()) + " token create --tenant demo"
	if os.Getenv("SEALBOX_HOME") != "" {
		line = "SEALBOX_HOME=" + shellWord(string(h)) + " " + line
	}
	switch database := cmd.Flags().Lookup("database").Value.String(); {
	case strings.Contains(database, "://"):
		line += ` --database "$SEALBOX_DATABASE"` // it may hold a password
	case database != "":
		line += " --database " + shellWord(absolute(database))
	}
	return line
}

func programName() string {
	if strings.Contains(os.Args[0], "/") {
		return absolute(os.Args[0])
	}
	return os.Args[0]
}

func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path
}

func shellWord(text string) string {
	if strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789/._-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
