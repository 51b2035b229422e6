package e2b

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sealbox-dev/sealbox/internal/engine"
)

func TestAPrintIsOneMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan string, 10)
		lines := &wholeLines{send: func(event engine.Event) { sent <- fmt.Sprintf("%s %s", event.Type, event.Data) }}
		for _, event := range [][2]string{{"stdout", "a"}, {"stdout", " b"}, {"stdout", "\n"}, {"stdout", "c"}, {"stderr", "d"}, {"display", ""}, {"stdout", "prompt"}} {
			lines.take(engine.Event{Type: event[0], Data: []byte(event[1])})
			time.Sleep(lineTime / 4)
		}
		for _, want := range []string{"stdout a b\n", "stdout c", "stderr d", "display ", "stdout prompt"} {
			if got := <-sent; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}
