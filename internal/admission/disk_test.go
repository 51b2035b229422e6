package admission

import (
	"context"
	"log/slog"
	"strings"
	"testing"
)

func TestReceiptsOnAnUnseenDiskAreBounded(t *testing.T) {
	for name, c := range map[string]struct {
		config  DiskConfig
		refused bool
	}{
		"by default":            {DiskConfig{LedgerElsewhere: true}, true},
		"with a higher bound":   {DiskConfig{LedgerElsewhere: true, Ledger: 100 << 30}, false},
		"with a larger share":   {DiskConfig{LedgerElsewhere: true, Tenant: 100 << 30}, false},
		"on the server's, free": {DiskConfig{}, false},
	} {
		var log strings.Builder
		c.config.Log = slog.New(slog.NewTextHandler(&log, nil))
		c.config.Space = func() (used, free int64, err error) { return 20 << 30, 1 << 40, nil }
		c.config.Survey = func(context.Context) (map[string]Stored, error) {
			return map[string]Stored{"large": {Ledger: 11 << 30}, "near": {Ledger: 8 << 30}}, nil
		}
		disk := NewDisk(c.config)
		if err := disk.TakeLedger("large", 0); (err != nil) != c.refused {
			t.Errorf("%s: 11 GiB of receipts got %v", name, err)
		}
		if err := disk.TakeLedger("near", 0); err != nil || strings.Contains(log.String(), "tenant=near") != c.refused {
			t.Errorf("%s: 8 GiB got %v, and the log has %q", name, err, &log)
		}
		if err := disk.TakeData("large", 50<<30); err != nil {
			t.Errorf("%s: files got %v", name, err)
		}
	}
}

func TestWhatIsStoredBetweenSurveysCounts(t *testing.T) {
	const size = 100 << 30
	var used int64
	disk := NewDisk(DiskConfig{
		LedgerElsewhere: true,
		Space:           func() (int64, int64, error) { return used, size - used, nil },
		Survey:          func(context.Context) (map[string]Stored, error) { return map[string]Stored{"a": {Data: used}}, nil },
	})
	for disk.TakeLedger("a", 0) == nil && disk.TakeData("a", 1<<30) == nil {
		used += 1 << 30
	}
	if used > size*3/4 {
		t.Errorf("one tenant stored %d GiB of 100", used>>30)
	}
}
