//go:build linux

package backup

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// claim keeps a hold in force until release, which may be called again, and also after an error.
func claim(h home.Home, hold workspace.Hold) (release func(), err error) {
	name := rand.Text()
	renew := func() error {
		for _, dir := range []string{h.Path("data"), h.Path(workspacesDir), string(hold)} {
			if err := makeFor(h, dir); err != nil {
				return err
			}
		}
		return hold.Claim(name)
	}
	// A server collects a hold that it finds in the moment before it has its claim.
	if err = renew(); errors.Is(err, fs.ErrNotExist) {
		err = renew()
	}
	if err != nil {
		return func() {}, err
	}
	stop := make(chan struct{})
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for ticks := time.Tick(workspace.HoldLife / 6); ; {
			select {
			case <-ticks:
				_ = renew() // if the hold ends early, the backup misses a blob and says so
			case <-stop:
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stop)
		renewing.Wait()
		_ = hold.Release(name) // else the server collects it
	}), nil
}

// makeFor makes a folder that the home's owner can write, also when root takes the backup.
func makeFor(h home.Home, dir string) error {
	if err := os.Mkdir(dir, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil || os.Geteuid() != 0 {
		return err
	}
	var owner syscall.Stat_t
	if err := syscall.Stat(string(h), &owner); err != nil {
		return err
	}
	return os.Lchown(dir, int(owner.Uid), int(owner.Gid))
}
