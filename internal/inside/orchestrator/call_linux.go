package orchestrator

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/cgroup"
	"github.com/sealbox-dev/sealbox/internal/channel"
)

const (
	// How long a cell has to answer an interrupt, and a standby to take over.
	interruptGrace = time.Second
	takeoverGrace  = 2 * time.Second

	// The kinds of record on the marker pipe.
	markerCellEnded = 1
	markerTookOver  = 2
)

// phase is how far a call has got. A script goes straight from running to over.
type phase int

const (
	running     phase = iota
	interrupted       // the interpreter was sent SIGINT
	killed            // it was sent SIGKILL
	awaiting          // it is dead, and its standby may take over
	over
)

// call follows one execution from outside, to its end.
type call struct {
	request request
	sandbox *sandbox
	guest   *guest
	limits  *channel.Limits
	loan    *loan

	unsent  []byte
	polling bool // for room in the call pipe

	dialogueBytes uint64        // see channel.Exec
	newClock      atomic.Uint64 // nanoseconds that the server has given the call, until check takes them
	toolWait      toolWait

	phase    phase
	deadline time.Time // of this phase
	heldAt   time.Time // when it was last seen to be held, or zero
	insisted bool      // the interrupt was repeated
	started  time.Time
	cpuStart time.Duration
	cpuLimit uint64
	oldPeak  uint64 // the cgroup's, from earlier calls
	resident uint64 // what its interpreter holds afterwards
	ending   *ending
	orphaned bool   // the interpreter is dead, and processes go on
	standby  uint32 // a standby that spoke before init did
	ended    *channel.Ended
}

func (c *call) run() (*channel.Ended, error) {
	p := c.guest.init
	c.ended = &channel.Ended{Totals: make([]uint64, len(c.guest.streams))}
	c.cpuLimit = c.limits.CpuNs
	c.started, c.cpuStart, c.oldPeak = time.Now(), p.cpu(), p.cgroupPeak()
	c.deadline = c.started.Add(time.Duration(c.limits.TimeoutNs))
	c.toolWait.limit, c.toolWait.lookedAt = time.Duration(c.request.Request.GetExec().GetToolWaitNs()), c.started
	if c.request.Cancelled() && c.sandbox.cells() {
		c.ended.Stop = channel.Stop_STOP_CANCEL
		return c.ended, nil
	}
	if c.guest.hasProcesses {
		p.limitsHit() // what they have run into is not this call's
	}
	if c.dialogueBytes > 0 {
		end, err := c.converse()
		if err != nil {
			return nil, err
		}
		defer end()
	}
	switch err := p.limit(c.limits); {
	case errors.Is(err, cgroup.ErrInUse):
		c.ended.Stop = channel.Stop_STOP_MEMORY
		c.killAll()
	case err != nil:
		return nil, fmt.Errorf("setting the call's limits: %w", err)
	case c.request.Cancelled() && !c.sandbox.cells():
		c.stop(channel.Stop_STOP_CANCEL)
	default:
		c.guest.calls++
		c.feed()
	}
	for pause := time.Duration(0); c.phase != over; {
		// A call is looked at often while it is young, for the sake of its stream.
		pause = min(2*pause+5*time.Millisecond, watchEvery)
		c.follow(time.Now().Add(min(pause, time.Until(c.deadline))))
		if c.phase != over {
			c.check()
			c.request.Flush()
		}
	}
	c.finish()
	return c.ended, nil
}

// follow handles what the sandbox's descriptors say, until a deadline.
func (c *call) follow(deadline time.Time) {
	g := c.guest
	g.init.poller.until(deadline)
	for c.phase != over {
		c.loan.guest.Unlock()
		events := g.init.poller.wait()
		c.loan.guest.Lock()
		if len(events) == 0 {
			return
		}
		for _, event := range events {
			switch fd := int(event.Fd); {
			case c.phase == over:
			case fd == g.init.control:
				c.hearInit()
			case fd == g.marker:
				c.hearMarkers()
			case fd == g.call:
				c.feed()
			case c.request.AwaitRoom(deadline): // a slow reader holds up the guest, but not its limits
				c.read(fd)
			}
		}
	}
}

func (c *call) hearInit() {
	message, err := c.guest.init.next()
	if message == nil && err == nil {
		return
	}
	var ended *ending
	if err == nil {
		ended, err = parseEnding(message)
	}
	if err != nil || c.ending != nil {
		c.killAll()
		return
	}
	c.ending = ended
	c.stopFeeding()
	switch {
	case ended.reusable:
		c.phase = over
	case c.sandbox.cells() && c.sandbox.spec.Rollback && !ended.alone:
		c.phase, c.deadline = awaiting, time.Now().Add(takeoverGrace)
		if c.standby != 0 {
			c.adopt()
		}
	default:
		c.loseInterpreter()
	}
}

// loseInterpreter ends a call whose guest has ended, and spares any processes.
func (c *call) loseInterpreter() {
	if c.orphaned, c.phase = c.guest.hasProcesses, over; !c.orphaned {
		c.killAll()
	}
}

// hearMarkers reads the marker pipe. A guest that writes there can end its own
// cell early or lose its own variables, and nothing else.
func (c *call) hearMarkers() {
	var buf [512]byte
	n, _ := unix.Read(c.guest.marker, buf[:])
	for record := buf[:max(n, 0)]; len(record) >= 8 && c.phase != over; record = record[8:] {
		kind, number := binary.LittleEndian.Uint32(record), binary.LittleEndian.Uint32(record[4:])
		switch {
		case kind == markerCellEnded && number == c.guest.calls && c.phase <= interrupted && len(c.unsent) == 0:
			c.phase = over
		case kind == markerTookOver:
			if c.standby = number; c.phase == awaiting {
				c.adopt()
			}
		}
	}
}

// adopt makes the standby the interpreter.
func (c *call) adopt() {
	if c.guest.dropUnreadCall() != nil {
		c.killAll()
		return
	}
	c.guest.init.tell(adoptStandby, c.standby)
	c.ended.RolledBack, c.phase = true, over
}

// check applies the limits that no descriptor announces.
func (c *call) check() {
	if left := c.newClock.Swap(0); left > 0 && c.phase == running {
		c.deadline, c.cpuLimit, c.toolWait.limit = time.Now().Add(time.Duration(left)), c.ended.CpuNs+left, 0
	}
	c.obey()
	used := c.guest.init.sample(c.limits.MemoryBytes)
	memory := max(used.memory, c.guest.init.charged())
	c.ended.PeakMemoryBytes = max(c.ended.PeakMemoryBytes, memory)
	c.ended.ProcessesHit = c.ended.ProcessesHit || used.tasks > c.limits.Processes
	c.noteCPU(used.cpu - c.cpuStart)
	now := time.Now()
	if c.phase == running {
		c.deadline = c.deadline.Add(c.toolWait.look(time.Duration(c.ended.CpuNs)))
	}
	late := !now.Before(c.deadline)
	c.sandbox.limitProcesses(used.cpu)
	full := c.sandbox.volume.fullness()
	c.noteFullness(full) // the code may clear up after a write has failed
	c.sandbox.noteMemory(memory, full)
	fits := c.guest.init.spareFiles(full, c.limits) && used.memory <= c.limits.MemoryBytes
	switch {
	case c.sandbox.doomed.Swap(false):
		c.ended.Stop = cmp.Or(c.ended.Stop, channel.Stop_STOP_SERVER_MEMORY)
		c.guest.init.killedFor.Store(int32(channel.Stop_STOP_SERVER_MEMORY))
		c.killAll()
	case c.phase <= interrupted && !fits:
		c.stop(channel.Stop_STOP_MEMORY)
	case c.phase == running && c.request.Cancelled():
		c.stop(channel.Stop_STOP_CANCEL)
	case c.phase == running && late:
		c.stop(channel.Stop_STOP_TIMEOUT)
	case c.phase == running && c.ended.CpuNs > c.cpuLimit:
		c.stop(channel.Stop_STOP_CPU)
	case c.phase == running && c.toolWait.overdue():
		c.stop(channel.Stop_STOP_TOOL_WAIT)
	case c.phase == interrupted && late:
		c.killInterpreter()
	case c.phase == interrupted && !c.insisted && time.Until(c.deadline) < interruptGrace/2:
		// asyncio.run, os.system and a pool that waits for its threads each absorb one interrupt.
		c.guest.init.tell(interruptCells, 0)
		c.insisted = true
	case c.phase == awaiting && late:
		c.loseInterpreter()
	case late:
		c.killAll()
	}
}

// noteFullness names a limit that a write may have run into.
func (c *call) noteFullness(full fullness) {
	c.ended.BytesHit, c.ended.EntriesHit = c.ended.BytesHit || full.noBytes, c.ended.EntriesHit || full.noMoreInodes
}

// noteCPU believes no more than the processors could give: gVisor counts time spent waiting for one.
func (c *call) noteCPU(used time.Duration) {
	most := time.Since(c.started) * time.Duration(runtime.NumCPU())
	c.ended.CpuNs = max(c.ended.CpuNs, uint64(max(min(used, most), 0)))
}

// stop ends a script. A cell is interrupted first, to keep its variables.
func (c *call) stop(why channel.Stop) {
	c.ended.Stop = cmp.Or(c.ended.Stop, why)
	c.release()
	switch {
	case !c.sandbox.cells():
		c.killAll()
	case why == channel.Stop_STOP_MEMORY:
		c.killInterpreter()
	default:
		c.guest.init.tell(interruptCells, 0)
		c.phase, c.deadline = interrupted, time.Now().Add(interruptGrace)
	}
}

func (c *call) killInterpreter() {
	if !c.sandbox.spec.Rollback && !c.guest.hasProcesses {
		c.killAll()
		return
	}
	c.guest.init.tell(killCells, 0)
	c.phase, c.deadline = killed, time.Now().Add(takeoverGrace)
}

func (c *call) killAll() {
	c.stopFeeding()
	c.guest.init.kill()
	c.phase = over
}

// finish records how the call ended.
func (c *call) finish() {
	p, ended, cells := c.guest.init, c.ended, c.sandbox.cells()
	ended.WallNs = uint64(time.Since(c.started))
	c.release()
	c.drain()
	var used usage
	if cells || p.group != nil || c.ending == nil {
		used = p.sample(math.MaxUint64)
		c.noteCPU(used.cpu - c.cpuStart)
	}
	if c.ending != nil || p.dead {
		c.ending.describe(ended)
	}
	if c.ending != nil && !cells {
		ended.PeakMemoryBytes = max(ended.PeakMemoryBytes, c.ending.peak)
		if p.group == nil {
			c.noteCPU(c.ending.cpu)
		}
	} else {
		ended.PeakMemoryBytes = max(ended.PeakMemoryBytes, used.memory, p.peakSince(c.oldPeak))
	}
	ended.StateLost = cells && (p.dead || c.orphaned)
	killedFor, refusedForks := p.limitsHit()
	ended.ProcessesHit = ended.ProcessesHit || refusedForks
	if ended.Signal != 0 || ended.GetExitCode() != 0 {
		ended.Stop = cmp.Or(ended.Stop, killedFor)
	}
	if c.sandbox.busyCPU = used.cpu; cells && !p.dead {
		c.resident = max(used.memory, p.charged())
	}
}
