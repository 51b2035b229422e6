package duration

import (
	"testing"
	"time"
)

func TestParse(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"0": 0, "0s": 0, "300ms": 300 * time.Millisecond, "1h30m": 90 * time.Minute, "720h": 30 * day,
		"30d": 30 * day, "1.5d": 36 * time.Hour, "2w": 14 * day, "1w2d12h": 9*day + 12*time.Hour,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%s gave %v and %v", text, got, err)
		}
	}
	// Taken for seconds or minutes, "30" or "6M" would cut a retention short.
	for _, text := range []string{"", "30", "6M", "1mo", "d", "x1d", "1d0", "-1d", "1d-1h", "1..5d", "20000w", "15000w15000w"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}
