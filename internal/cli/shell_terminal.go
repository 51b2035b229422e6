package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/sealbox-dev/sealbox/client"
)

const (
	replayBytes = 16 << 10 // of earlier output, for a user who comes back
	// The window is polled, as Windows has no signal for it.
	windowPeriod = 100 * time.Millisecond
	// plainModes undoes what a program that was left may have set: the other
	// screen, mouse reports, bracketed paste, a hidden cursor and colours.
	plainModes = "\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?25h\x1b[m"
)

var errDetached = errors.New("the user detached")

// A terminal joins the user's to that of a process.
type terminal struct {
	process *client.Command
	size    client.Terminal // as the process was last told
	offset  int64           // where its output is shown from
}

func windowSize() client.Terminal {
	cols, rows, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || cols < 1 || rows < 1 {
		return client.Terminal{Cols: 80, Rows: 24}
	}
	return client.Terminal{Cols: cols, Rows: rows}
}

func (t *terminal) rejoin(ctx context.Context) error {
	state, err := t.process.State(ctx, 0)
	if err != nil {
		return err
	}
	if !state.Terminal {
		return errors.New("that process has no terminal")
	}
	held := state.Output[client.EventStdout]
	if t.offset = held.Size - replayBytes; t.offset <= held.Offset {
		t.offset = client.FirstHeld
	}
	return nil
}

// relay returns nil once the process has ended. The user's terminal is raw until it returns.
func (t *terminal) relay(ctx context.Context) (err error) {
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return fmt.Errorf("cannot use the terminal: %w", err)
	}
	defer term.Restore(int(os.Stdin.Fd()), before) //nolint:errcheck // it may have hung up

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// Keys are read apart from sending them, so that one can detach from a process that takes none.
	keys := make(chan []byte, 4096)
	go func() { stop(readKeys(keys)) }()
	go func() { stop(t.send(ctx, keys)) }()
	if _, err := t.process.Logs(ctx, client.LogQuery{Offset: t.offset, Follow: true}, os.Stdout); err != nil {
		stop(err)
		fmt.Print(plainModes + "\r\n")
		return context.Cause(ctx)
	}
	return nil
}

// readKeys knows ssh's escapes: at the start of a line, ~. detaches and ~~ is one tilde.
func readKeys(to chan<- []byte) error {
	lineStart, escaped := true, false
	for buf := make([]byte, 32<<10); ; {
		n, err := os.Stdin.Read(buf)
		if err != nil {
			return fmt.Errorf("cannot read the terminal: %w", cause(err))
		}
		var keys []byte
		for _, key := range buf[:n] {
			switch {
			case escaped && key == '.':
				return errDetached
			case escaped && key != '~':
				keys = append(keys, '~', key)
			case !lineStart || key != '~':
				keys = append(keys, key)
			}
			escaped, lineStart = lineStart && key == '~', key == '\r' || key == '\n'
		}
		to <- keys
	}
}

func (t *terminal) send(ctx context.Context, keys <-chan []byte) error {
	for ticks := time.Tick(windowPeriod); ; {
		var typed []byte
		select {
		case typed = <-keys:
			for range min(len(keys), 32) { // those that came during the last request
				typed = append(typed, <-keys...)
			}
		case <-ticks:
		case <-ctx.Done():
			return ctx.Err()
		}
		var err error
		if size := windowSize(); size != t.size {
			t.size, err = size, t.process.Resize(ctx, size)
		}
		if len(typed) > 0 {
			err = t.process.Send(ctx, typed, false)
		}
		problem, refused := errors.AsType[*client.Problem](err)
		switch {
		case err != nil && !refused:
			return err
		case refused && problem.Code != client.CodeConflict: // which says that the process has just ended
			fmt.Fprintf(os.Stderr, "\r\nsealbox: that was not passed on: %s\r\n", printable(err.Error()))
		}
	}
}
