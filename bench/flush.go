//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// flush sets the default beside --sync=false, and the difference beside what the disk itself takes.
func (b *bench) flush() error {
	file, err := os.Create(filepath.Join(b.dir, "flushed"))
	if err != nil {
		return err
	}
	defer file.Close()
	page := make([]byte, 4096)
	bare := task(func() error {
		_, err := file.WriteAt(page, 0)
		return cmp.Or(err, unix.Fdatasync(int(file.Fd())))
	})
	return b.settled(func(durable *server) error {
		return b.settled(func(lazy *server) error {
			compare := func(work, durableSandbox, lazySandbox string, n int) error {
				taken, err := alternate(durable.call(durableSandbox, printSum).times(n), lazy.call(lazySandbox, printSum).times(n), bare.times(n))
				if err == nil {
					more := milliseconds(taken[0].percentile(50) - taken[1].percentile(50))
					row(work, taken[0].String(), "`--sync=false`: "+taken[1].String(), fmt.Sprintf("%s ms more; a bare `fdatasync`: %s", more, taken[2]))
				}
				return err
			}
			first, err1 := durable.notebook(printSum)
			second, err2 := lazy.notebook(printSum)
			if err := errors.Join(err1, err2, lazy.awaitSpareBox(), durable.settle()); err != nil {
				return err
			}
			return errors.Join(compare("a call in a `memory` sandbox", first, second, 1000), compare("one-shot `print(1+1)`", "", "", 200))
		}, "--sync=false")
	})
}
