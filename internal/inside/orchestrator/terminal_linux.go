package orchestrator

import (
	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// Some kernels make no signal of a terminal's keys or of its resize. There the process leaves a
// signaller in its session: see the runner's terminal.py. That is the guest's, so nothing it says is believed.

// signalKeys has the signal for each place among a terminal's control characters.
var signalKeys = map[int]unix.Signal{unix.VINTR: unix.SIGINT, unix.VQUIT: unix.SIGQUIT, unix.VSUSP: unix.SIGTSTP}

// write gives the process input. What it will not read is dropped.
func (p *process) write(data []byte) {
	signals, written := p.signalsByKey(), 0
	for i := 0; len(signals) > 0 && i < len(data); i++ {
		if signal, found := signals[data[i]]; found {
			_, _ = p.stdin.Write(data[written:i])
			_, _ = p.signaller.Write([]byte{byte(signal), data[i]})
			_, _ = p.signaller.Read(make([]byte, 1)) // until then it drops what is typed
			written = i + 1
		}
	}
	_, _ = p.stdin.Write(data[written:])
}

// signalsByKey is empty if the kernel sees to the keys, or if the program wants them as bytes.
func (p *process) signalsByKey() map[byte]unix.Signal {
	if p.signaller == nil {
		return nil
	}
	signals := map[byte]unix.Signal{}
	control(p.stdin, func(fd int) {
		if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil && modes.Lflag&unix.ISIG != 0 {
			for place, signal := range signalKeys {
				signals[modes.Cc[place]] = signal
			}
		}
	})
	delete(signals, 0) // a key that is switched off
	return signals
}

func (p *process) resize(size *channel.Terminal) {
	control(p.stdin, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Columns)})
	})
	control(p.signaller, func(fd int) { _, _ = unix.Write(fd, []byte{byte(unix.SIGWINCH), 0}) }) // without waiting, as it may be stopped
}
