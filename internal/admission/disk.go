package admission

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/internal/problem"
)

const (
	// A tenant may store this many times what is still free. So a lone one gets three
	// quarters of the disk, the next three quarters of the rest, and it never fills.
	timesFree = 3
	// mostReserve is kept for the database, out of a disk fifty times as large.
	mostReserve = 64 << 20
	// usualLedger bounds a tenant's receipts in a database whose disk cannot be seen. It is some three million.
	usualLedger = 10 << 30
	// A survey is taken again after so many times its own length, for a tenant that is refused and for any.
	againIfRefused, againAnyway = 5, 200
	surveyPatience              = 2 * time.Second
)

// Stored is what a tenant has on the disk, as two accounts. Each has a share of
// its own, so that one whose files are at theirs can still run code to delete them.
type Stored struct {
	Data   int64 // files, variables, snapshots and kept answers
	Ledger int64
}

// DiskConfig sets a Disk up.
type DiskConfig struct {
	Total  int64 // for all tenants; 0 for all that is free
	Tenant int64 // for each of a tenant's accounts; 0 for a share of what is free
	Ledger int64 // for a tenant's receipts, in place of Tenant
	// LedgerElsewhere says that receipts take none of this file system, so what is free on it says nothing of them.
	LedgerElsewhere bool

	Space  func() (used, free int64, err error) // of the file system, whoever uses it
	Survey func(context.Context) (map[string]Stored, error)
	Log    *slog.Logger
}

// Disk keeps a tenant from filling the disk. It counts what tenants have only
// once that could matter, since that means a walk over it all. A nil one allows everything.
type Disk struct {
	config DiskConfig

	mu        sync.Mutex
	stored    map[string]Stored // at the last survey, and since
	sum       int64
	warned    map[string]bool
	surveyed  time.Time
	took      time.Duration
	surveying chan struct{} // nil unless one is under way
}

// NewDisk returns one that has counted nothing yet.
func NewDisk(config DiskConfig) *Disk {
	config.Ledger = cmp.Or(config.Ledger, config.Tenant)
	if config.LedgerElsewhere && config.Total == 0 {
		config.Ledger = cmp.Or(config.Ledger, usualLedger)
	}
	return &Disk{config: config, stored: map[string]Stored{}, warned: map[string]bool{}}
}

// TakeData counts bytes that a tenant is about to write, or refuses them.
func (d *Disk) TakeData(tenant string, bytes int64) error {
	return d.takeData(tenant, bytes, false)
}

// TakeNeeded is TakeData for what any call stores, of which so much came before.
// A little of that is allowed past the share, so that a call can delete things.
func (d *Disk) TakeNeeded(tenant string, bytes, before int64) error {
	const little = 64 << 10
	return d.takeData(tenant, bytes, before+bytes <= little)
}

// ErrShare is wrapped by the error for data past a tenant's share.
var ErrShare = fmt.Errorf("%w: the tenant's share of the disk", problem.ErrWorkspaceFull)

func (d *Disk) takeData(tenant string, bytes int64, lenient bool) error {
	if d == nil || bytes == 0 {
		return nil
	}
	return d.take(tenant, Stored{Data: bytes}, d.config.Tenant, func(has Stored, room room) error {
		switch {
		case room.free < 0 && !lenient:
			return syscall.ENOSPC
		case has.Data <= room.share, lenient && (has.Data <= room.share+4*room.slack || room.free < 0):
			return nil
		}
		return problem.TooLarge(ErrShare, "nothing was stored, as %d MiB would be past the tenant's share of the server's disk: delete files, sandboxes or snapshots", has.Data>>20)
	})
}

// TakeLedger is TakeData for a receipt. With 0 bytes it asks whether a call may
// begin, and is stricter, so that those which have begun can end.
func (d *Disk) TakeLedger(tenant string, bytes int64) error {
	if d == nil {
		return nil
	}
	return d.take(tenant, Stored{Ledger: bytes}, d.config.Ledger, func(has Stored, room room) error {
		// Receipts that take little are not what fills a disk. Their tenant goes on for as long as the database can.
		if most := cmp.Or(d.config.Ledger, max(room.share, room.slack)); has.Ledger <= most || bytes > 0 && has.Ledger <= most+room.slack {
			return nil
		}
		return problem.TooLarge(nil, "the tenant's receipts fill its share of the server's disk at %d MiB: the operator can set a shorter retention, add room, or set tenant-receipts", has.Ledger>>20)
	})
}

// room is what a tenant would find once it had stored something.
type room struct {
	free  int64 // on the disk, beyond the reserve
	share int64
	slack int64 // a fiftieth of the disk
}

// take adds to one of a tenant's accounts, whose bound is 0 unless it is fixed.
func (d *Disk) take(tenant string, more Stored, bound int64, check func(Stored, room) error) error {
	used, free, err := d.config.Space()
	if err != nil {
		return nil // the write itself will say what is wrong
	}
	size := min(used+free, cmp.Or(d.config.Total, math.MaxInt64))
	free -= min((used+free)/50, mostReserve) + more.Data + more.Ledger
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.config.Total == 0 && bound == 0 && used+more.Data <= timesFree*free {
		d.add(tenant, more) // the last survey may still be in use when this matters
		return nil          // not even a tenant that had it all would be refused
	}
	if d.surveyed.IsZero() {
		d.awaitSurvey()
	} else if time.Since(d.surveyed) > max(againAnyway*d.took, time.Minute) {
		d.survey()
	}
	for again := true; ; again = false {
		has, left := d.stored[tenant], free
		has.Data, has.Ledger = has.Data+more.Data, has.Ledger+more.Ledger
		if d.config.Total > 0 {
			left = min(left, d.config.Total-d.sum-more.Data-more.Ledger)
		}
		most := timesFree * left
		if bound > 0 && left >= 0 {
			most = bound
		}
		if err = check(has, room{free, most, size / 50}); err == nil {
			d.add(tenant, more)
		}
		// Only a survey sees what has been deleted.
		if err == nil || !again || time.Since(d.surveyed) < againIfRefused*d.took {
			return err
		}
		d.awaitSurvey()
	}
}

// add needs mu.
func (d *Disk) add(tenant string, more Stored) {
	has := d.stored[tenant]
	d.stored[tenant], d.sum = Stored{has.Data + more.Data, has.Ledger + more.Ledger}, d.sum+more.Data+more.Ledger
}

// survey starts one, unless one is under way. It needs mu.
func (d *Disk) survey() <-chan struct{} {
	if d.surveying != nil {
		return d.surveying
	}
	d.surveying = make(chan struct{})
	go func() {
		began := time.Now()
		stored, err := d.config.Survey(context.Background())
		d.mu.Lock()
		defer d.mu.Unlock()
		if err != nil {
			d.config.Log.Warn("what tenants have on the disk could not be counted", "error", err)
		} else {
			d.stored, d.sum = stored, 0
			for _, one := range stored {
				d.sum += one.Data + one.Ledger
			}
			d.warnOfLedgers()
		}
		close(d.surveying)
		d.surveying, d.surveyed, d.took = nil, time.Now(), time.Since(began)
	}()
	return d.surveying
}

// warnOfLedgers tells the operator, once, of each tenant whose receipts near a fixed bound. It needs mu.
func (d *Disk) warnOfLedgers() {
	for tenant, has := range d.stored {
		near := d.config.Ledger > 0 && has.Ledger > d.config.Ledger/4*3
		if near && !d.warned[tenant] {
			d.config.Log.Warn("a tenant's calls will be refused once its receipts reach their bound: set retention, or raise tenant-receipts",
				"tenant", tenant, "bytes", has.Ledger, "bound", d.config.Ledger)
		}
		d.warned[tenant] = near
	}
}

// awaitSurvey needs mu, and lets go of it meanwhile.
func (d *Disk) awaitSurvey() {
	done := d.survey()
	d.mu.Unlock()
	defer d.mu.Lock()
	select {
	case <-done:
	case <-time.After(surveyPatience):
	}
}
