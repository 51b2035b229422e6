package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/store/sqlite"
)

// An ownEngine has a ledger of its own, which ends with it, so that any number
// of them and a `sealbox serve` can share a home.
type ownEngine struct {
	*engine.Engine
	ledger *store.Store
	ring   *keys.Ring
}

func (f *engineFlags) withOwnEngine(ctx context.Context, command string, adjust func(*engine.Config), use func(ownEngine) error) error {
	h, err := home.Open()
	if err != nil {
		return err
	}
	folder, err := sessionFolder(h.Path(command))
	if err != nil {
		return err
	}
	defer folder.Close()
	defer os.RemoveAll(folder.Name())
	ledger, err := sqlite.Open(ctx, filepath.Join(folder.Name(), "ledger.db"), sqlite.Options{})
	if err != nil {
		return err
	}
	defer ledger.Close()

	config, ring, err := f.config(ctx, h)
	if err != nil {
		return err
	}
	config.Store, config.BlobDir = ledger, folder.Name()
	adjust(&config)
	e, err := engine.New(config)
	if err != nil {
		return errors.Join(err, config.Backend.Close())
	}
	defer e.Close()
	return use(ownEngine{e, ledger, ring})
}

// sessionFolder makes a folder and locks it. It removes those that killed processes have left.
func sessionFolder(parent string) (*os.File, error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	earlier, _ := os.ReadDir(parent)
	for _, entry := range earlier {
		// A new one may be about to be locked.
		if info, err := entry.Info(); err != nil || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if folder, err := os.Open(filepath.Join(parent, entry.Name())); err == nil {
			if syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
				_ = os.RemoveAll(folder.Name())
			}
			folder.Close()
		}
	}
	name, err := os.MkdirTemp(parent, "")
	if err != nil {
		return nil, err
	}
	folder, err := os.Open(name)
	if err == nil {
		_ = syscall.Flock(int(folder.Fd()), syscall.LOCK_EX) // without locks, none is ever removed
	}
	return folder, err
}
