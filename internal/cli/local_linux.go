package cli

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/server"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// localCommand is the server behind the Python SDK's local().
func localCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "local",
		Short: "Serve the program that started this one, for as long as it lives",
		Long: `Serve the program that started this one, until it ends, or writes to stdin or closes it. The flags are those of serve.

One line of JSON on stdout has the URL, a new token, the public keys and the home.
Unless SEALBOX_HOME names a home, it is a new folder that is removed at the end.`,
		Hidden: true,
		Args:   checked(cobra.NoArgs),
		RunE:   func(cmd *cobra.Command, _ []string) error { return f.serveParent(cmd) },
	}
	f.add(cmd)
	return cmd
}

func (f *serveFlags) serveParent(cmd *cobra.Command) (err error) {
	// From here on no signal may end the process before it has removed its home.
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		awaitParentsEnd()
		cancel()
	}()
	cmd.SetContext(ctx)

	if os.Getenv("SEALBOX_HOME") == "" {
		var folder string
		if folder, err = os.MkdirTemp("", "sealbox-local-"); err != nil {
			return withHint(err, "set TMPDIR to a folder that you can write to")
		}
		defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
		if err := os.Setenv("SEALBOX_HOME", folder); err != nil {
			return err
		}
		// Nothing outlasts this server, so it waits for neither the disk nor running calls.
		f.server.Database.Sync, f.server.DrainTimeout = false, 0
	}
	return f.serve(cmd, func(ctx context.Context, s *server.Server, h home.Home) error {
		ring, err := keys.Open(h.Keys())
		if err != nil {
			return err
		}
		var public strings.Builder
		if err := printKeys(&public, ring, true); err != nil {
			return err
		}
		token, err := replaceLocalToken(ctx, s.Store)
		if err != nil {
			return err
		}
		return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]string{"url": s.URL, "token": token, "key": public.String(), "home": string(h)})
	})
}

// awaitParentsEnd returns when stdin can be read or the parent has ended, as its forks may hold stdin open.
// The kernel's own signal would not do, as it comes when the thread that started this process ends.
func awaitParentsEnd() {
	const everyMilliseconds = 250
	for parent := os.Getppid(); os.Getppid() == parent; {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, everyMilliseconds); ready > 0 {
			return
		}
	}
}

// replaceLocalToken revokes what a kept home has from earlier runs, and returns the secret of a new token.
func replaceLocalToken(ctx context.Context, db *store.Store) (string, error) {
	const name = "sealbox.local()"
	earlier, err := db.Tokens(ctx)
	if err != nil {
		return "", err
	}
	for _, token := range earlier {
		if token.Tenant == localTenant && token.Name == name && token.RevokedAt.IsZero() {
			if err := db.RevokeToken(ctx, token.ID); err != nil {
				return "", err
			}
		}
	}
	_, secret, err := db.CreateToken(ctx, store.Token{Tenant: localTenant, Name: name})
	return secret, err
}
