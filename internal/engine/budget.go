package engine

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/machine"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// Budget bounds what the server and its sandboxes take of the machine. Zero is all that the machine has.
type Budget struct {
	Memory, TenantMemory int64 // bytes
	Disk, TenantDisk     int64
	TenantReceipts       int64
	CPUs, TenantCPUs     float64
	// Background is the processor time that a sandbox without limits.cpu_seconds may use between two calls: 5 minutes.
	Background time.Duration
}

// memory is what the server and its boxes have together.
func (b Budget) memory() int64 { return min(cmp.Or(b.Memory, math.MaxInt64), machine.Memory()) }

// newMemory returns nil where there is nothing to watch.
func (e *Engine) newMemory() *admission.Memory {
	c := &e.config
	if c.Store == nil {
		return nil
	}
	total := c.Budget.memory()
	free := func(held int64) int64 {
		if held += ownMemory(); c.Budget.Memory == 0 {
			return machine.FreeMemory(held)
		}
		return min(machine.FreeMemory(held), total-held)
	}
	if c.Backend.Shape().Elsewhere { // the cluster decides what fits, within these settings
		total = cmp.Or(c.Budget.Memory, 1<<60)
		free = func(held int64) int64 { return total - held }
	}
	return admission.NewMemory(admission.MemoryConfig{
		Total: total, Tenant: c.Budget.TenantMemory, Box: c.Backend.Shape().Memory, Free: free,
		Survey:  func(fresh bool) []admission.Occupant { return e.sandboxes.Occupants(e.ctx, fresh) },
		Shrink:  func(idle time.Duration) bool { return e.pool.Shrink(idle) },
		Running: func() int { running, _ := e.gate.Counts(); return running },
	})
}

// ownMemory is what Go's runtime holds of the machine's.
func ownMemory() int64 {
	own := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(own)
	return int64(own[0].Value.Uint64() - own[1].Value.Uint64())
}

// newDisk returns nil where nothing is stored.
func (e *Engine) newDisk() *admission.Disk {
	c := &e.config
	if c.Store == nil {
		return nil
	}
	var receipts store.LedgerBytes
	survey := func(ctx context.Context) (map[string]admission.Stored, error) {
		data := map[string]int64{}
		err := cmp.Or(e.sandboxes.AddSizes(ctx, data), e.ledger.AddAnswerSizes(ctx, data), receipts.Update(ctx, c.Store))
		stored := map[string]admission.Stored{}
		for _, tenant := range slices.AppendSeq(slices.Collect(maps.Keys(data)), maps.Keys(receipts.ByTenant)) {
			stored[tenant] = admission.Stored{Data: data[tenant], Ledger: receipts.ByTenant[tenant]}
		}
		return stored, err
	}
	space := func() (used, free int64, err error) {
		if used, free, err = machine.Disk(c.BlobDir); errors.Is(err, fs.ErrNotExist) {
			return machine.Disk(filepath.Dir(c.BlobDir)) // it is made with the first blob
		}
		return used, free, err
	}
	return admission.NewDisk(admission.DiskConfig{
		Total: c.Budget.Disk, Tenant: c.Budget.TenantDisk, Ledger: c.Budget.TenantReceipts, LedgerElsewhere: !c.Store.Embedded(),
		Space: space, Survey: survey, Log: c.Log,
	})
}

// commit holds what a tenant adds to the database to its share of the disk.
func (e *Engine) commit(ctx context.Context, c *store.Commit) error {
	tenant := c.Receipt.Owner.Tenant
	if !c.MakesRoom {
		if err := cmp.Or(e.disk.TakeLedger(tenant, int64(len(c.Receipt.Envelope))), e.disk.TakeNeeded(tenant, c.Growth(), 0)); err != nil {
			return err
		}
	}
	return e.config.Commit(ctx, c)
}

// answerSize is about the bytes of a result as it is kept. The next survey has the truth.
func answerSize(result *client.Result) int64 {
	size := 4096 + len(result.Stdout) + len(result.Stderr)
	for _, file := range result.Files {
		size += len(file.Path) + len(file.Content)*4/3
	}
	for _, bundle := range append(slices.Clip(result.Displays), result.Value) {
		for _, form := range bundle {
			size += len(form)
		}
	}
	return int64(size)
}
