package box

import (
	"errors"
	"time"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// A Footprint is what a sandbox held and had used when its box was last measured. It is the box's own word.
type Footprint struct {
	Memory     int64         // bytes, of its files too
	Background time.Duration // processor time since it last ran a call or a process that it was asked to
	Files      int64         // their part of Memory
	CPU        time.Duration // all that it has used in this box
}

// Measure brings the footprints of the box's sandboxes up to date. It returns at once if that is already under way.
func (b *Box) Measure(fresh bool) {
	if b.measuring.Swap(true) {
		return
	}
	defer b.measuring.Store(false)
	answer := b.askAside(&channel.Request{Kind: &channel.Request_Measure{Measure: &channel.Measure{Fresh: fresh}}})
	footprints := map[uint64]Footprint{}
	for _, one := range answer.GetFootprints().GetAll() {
		footprints[one.Sandbox] = Footprint{bounded(one.MemoryBytes), time.Duration(bounded(one.BackgroundNs)), bounded(one.FilesBytes), time.Duration(bounded(one.CpuNs))}
	}
	b.footprints.Store(&footprints)
}

// askAside makes a request with nothing but an answer, which is never due: a box
// that a guest keeps busy is not judged by it. It returns nil if there is none.
func (b *Box) askAside(message *channel.Request) *channel.Frame {
	r, err := b.ask(message)
	if err != nil {
		return nil
	}
	b.forget(r)
	r.stream.Flush()
	answer, err := r.stream.Receive()
	if err == nil && !answer.IsAnswer() {
		b.destroy(channel.Violation("a frame is no answer to its request"))
	}
	return answer
}

// Footprint may be called beside the sandbox's requests, as Hold and Kill may.
func (s *Sandbox) Footprint() (last Footprint) {
	if all := s.box.footprints.Load(); all != nil {
		last = (*all)[s.id]
	}
	// No box can make the server's sums overflow.
	last.Memory = min(last.Memory, 1<<45)
	return last
}

// Hold stops the sandbox's running call, and its clock, for a moment. It does not wait.
func (s *Sandbox) Hold(moment time.Duration) {
	if postpone := s.postpone.Load(); postpone != nil {
		(*postpone)()
	}
	s.restrain(&channel.Restrain{HoldNs: uint64(moment)})
}

// Kill ends the sandbox's processes. A running call ends with StopServerMemory. It does not wait.
func (s *Sandbox) Kill() { s.restrain(&channel.Restrain{Kill: true}) }

func (s *Sandbox) restrain(order *channel.Restrain) {
	go s.box.askAside(&channel.Request{Sandbox: s.id, Kind: &channel.Request_Restrain{Restrain: order}})
}

// A CPUShare is a box's part of the processors.
type CPUShare struct {
	Weight    float64 // up to 1
	Most      float64 // processors, or 0 for no bound
	MostOfAll float64 // for all boxes together, likewise
}

// ShareCPU fails if a bound cannot be held. A weight that cannot be set is passed over.
func (b *Box) ShareCPU(share CPUShare) error {
	switch {
	case b.conn.ShareCPU != nil:
		return b.conn.ShareCPU(share.Weight, share.Most, share.MostOfAll)
	case share.Most > 0 || share.MostOfAll > 0:
		return errors.New("a bound on processors needs a box with a cgroup: see sealbox doctor")
	}
	return nil
}
