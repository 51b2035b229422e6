package e2b

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

type metric struct {
	At        time.Time `json:"timestamp"`
	AtUnix    int64     `json:"timestampUnix"`
	CPUs      int       `json:"cpuCount"`
	CPUUsed   float64   `json:"cpuUsedPct"`
	MemUsed   int64     `json:"memUsed"`
	MemTotal  int64     `json:"memTotal"`
	MemCache  int64     `json:"memCache"` // none: a sandbox's files are in memory, and count as its disk
	DiskUsed  int64     `json:"diskUsed"`
	DiskTotal int64     `json:"diskTotal"`
}

func (r *request) metrics() error {
	asked := r.URL.Query()
	start, badStart := strconv.ParseInt(cmp.Or(asked.Get("start"), "0"), 10, 64)
	end, badEnd := strconv.ParseInt(cmp.Or(asked.Get("end"), strconv.FormatInt(math.MaxInt64, 10)), 10, 64)
	if badStart != nil || badEnd != nil {
		return door.Invalidf("start and end must be whole seconds since 1970")
	}
	samples, err := r.service.Engine.Samples(r.Context(), r.caller.Principal, r.sandbox.ID)
	if err != nil {
		return err
	}
	cpus, limits, shown := engine.CPUs(), r.sandbox.Limits, []metric{}
	for _, s := range samples {
		if at := s.At.Unix(); start <= at && at <= end {
			shown = append(shown, metric{
				At: time.Unix(at, 0).UTC(), AtUnix: at, CPUs: cpus, CPUUsed: math.Round(min(s.CPUs/float64(cpus), 1)*10000) / 100,
				MemUsed: s.Memory, MemTotal: limits.MemoryMiB << 20, DiskUsed: s.Files, DiskTotal: limits.WorkspaceMiB << 20,
			})
		}
	}
	return r.reply(http.StatusOK, shown)
}
