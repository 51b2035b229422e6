package sandbox

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// Whatever the sizes, and wherever the disk fills, what is held is the stream's end, and a reader that follows gets all.
func TestHeldOutputIsTheEndOfItsStream(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 60 {
		capacity, disk := 1+random.Int64N(4*inMemory), random.Int64N(6*inMemory)
		h := &heldOutput{folder: t.TempDir(), capacity: capacity, takeDisk: func(bytes int64) error {
			if disk -= bytes; disk < 0 {
				return errors.New("full")
			}
			return nil
		}}
		follower, followed := testkit.Must(h.open(t.Context(), OutputQuery{Follow: true})), make(chan []byte)
		go func() { followed <- testkit.Must(io.ReadAll(follower)) }()
		var all []byte
		for range random.IntN(12) {
			piece := make([]byte, random.IntN(2*inMemory))
			for i := range piece {
				piece[i] = byte(random.Uint32())
			}
			all = append(all, piece...)
			testkit.Must(h.Write(piece))
		}
		h.end()
		if got := <-followed; !bytes.Equal(got, all) {
			t.Fatalf("with room for %d, a follower got %d of %d bytes", capacity, len(got), len(all))
		}
		held := h.held()
		if disk >= 0 && held.Size-held.Offset != min(capacity, int64(len(all))) {
			t.Fatalf("with room for %d, it holds %+v", capacity, held)
		}
		offset := held.Offset + random.Int64N(held.Size-held.Offset+1)
		if got := testkit.Must(io.ReadAll(testkit.Must(h.open(t.Context(), OutputQuery{Offset: offset})))); !bytes.Equal(got, all[offset:]) {
			t.Fatalf("with room for %d, the bytes from %d differ", capacity, offset)
		}
		h.free()
	}
}

// A request for room may wait for a survey of the disk, which asks each stream for its size.
func TestHeldOutputCanBeMeasuredWhileItAsksForRoom(t *testing.T) {
	h := &heldOutput{folder: t.TempDir(), capacity: 2 * inMemory}
	h.takeDisk = func(int64) error {
		measured := make(chan int64, 1)
		go func() { measured <- h.onDisk() }()
		select {
		case <-measured:
		case <-time.After(10 * time.Second):
			t.Error("the survey waits for the write that waits for it")
		}
		return nil
	}
	defer h.free()
	if testkit.Must(h.Write(make([]byte, 5*inMemory))); h.onDisk() != inMemory {
		t.Errorf("it has %d bytes on the disk", h.onDisk())
	}
}
