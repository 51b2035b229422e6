package engine

import (
	"slices"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/memory"
)

// output gathers what a call writes, other than files. The box package has held it to the call's limits.
type output struct {
	feed    *feed
	meter   *meter
	limit   int64
	streams [2][]byte
	report  guest.Reader
	order   []client.Part
}

// maxParts bounds a result's order. What comes later is listed by type, as if nothing were mixed.
const maxParts = 4096

func (o *output) begin(id string, limit int64) {
	o.limit, o.report.Room = limit, o.meter.take
	o.report.OnDisplay = func(bundle guest.Bundle) {
		o.notePart(client.Part{Type: client.EventDisplay})
		o.feed.display(bundle)
	}
	o.feed.started(id)
}

func (o *output) Stdout(p []byte) { o.write(0, p) }
func (o *output) Stderr(p []byte) { o.write(1, p) }

func (o *output) Reports() *guest.Reader { return &o.report }

func (o *output) write(stream int, p []byte) {
	kept := o.streams[stream]
	if len(p) > cap(kept)-len(kept) {
		// append grows a long slice by a quarter, and so would copy the output five times over.
		size := max(min(2*len(kept)+len(p), int(o.limit)), len(kept)+len(p))
		if !o.meter.take(int64(size - cap(kept))) {
			return
		}
		kept = append(make([]byte, 0, size), kept...)
	}
	o.streams[stream] = append(kept, p...)
	o.notePart(client.Part{Type: streamEvents[stream], Bytes: int64(len(p))})
	o.feed.output(stream, o.streams[stream])
}

// resultBytes returns the memory that making a result will add to what has been gathered.
func (o *output) resultBytes() int64 {
	said, decoded := o.report.Report(), int64(0)
	for _, bundle := range append(slices.Clip(said.Displays), said.Value) {
		var size int64
		for _, form := range bundle {
			values, _ := memory.OfJSON(form)
			size += values
		}
		decoded = max(decoded, size) // they are digested one at a time
	}
	return memory.OfText(o.streams[0]) + memory.OfText(o.streams[1]) + decoded
}

func (o *output) notePart(part client.Part) {
	open := o.order[min(max(len(o.order)-1, 0), maxParts):] // those that may still grow
	if i := slices.IndexFunc(open, func(p client.Part) bool { return p.Type == part.Type }); i >= 0 && part.Type != client.EventDisplay {
		open[i].Bytes += part.Bytes
	} else {
		o.order = append(o.order, part)
	}
}
