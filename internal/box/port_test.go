package box

import (
	"errors"
	"io"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
)

func TestAConnectionsFramesAreChecked(t *testing.T) {
	data := func(text string) *channel.Frame { return &channel.Frame{Body: &channel.Frame_Data{Data: []byte(text)}} }
	connected := &channel.Frame{Body: &channel.Frame_Connected{Connected: &channel.Empty{}}}
	done := &channel.Frame{Body: &channel.Frame_Done{Done: &channel.Empty{}}}
	for name, answers := range map[string][]*channel.Frame{
		"data first":         {data("a"), connected, done},
		"connected twice":    {connected, connected, done},
		"data after its end": {connected, data(""), data("a"), done},
		"a call's answer":    {connected, {Body: &channel.Frame_Ended{Ended: &channel.Ended{}}}},
	} {
		b, err := Start(t.Context(), liar{answers}, Options{Environment: &environment.Environment{}})
		if err != nil {
			t.Fatal(err)
		}
		if c, err := b.Open(Spec{}).Connect(t.Context(), 80); err == nil {
			_, _ = io.ReadAll(c)
		}
		if <-b.Done(); !errors.Is(b.Err(), ErrViolation) {
			t.Errorf("%s: %v", name, b.Err())
		}
	}
}
