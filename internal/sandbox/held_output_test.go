package sandbox

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// Whatever the sizes, and wherever the disk fills, what is held is the stream's end, and a reader that follows gets all.
func TestHeldOutputIsTheEndOfItsStream(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 60 {
		capacity, disk := 1+random.Int64N(4*inMemory), random.Int64N(6*inMemory)
		h := &heldOutput{folder: t.TempDir(), capacity: capacity, backlog: backlogOf(random.IntN(2)), takeDisk: func(bytes int64) error {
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

// backlogOf has room for so many files.
func backlogOf(most int) backlog {
	var files tally
	return backlog{count: func(n int) bool { return files.add("", n, most) }}
}

func TestAStalledReaderHoldsUpNobody(t *testing.T) {
	all := make([]byte, 3*backlogFileSize)
	testkit.Must(rand.NewChaCha8([32]byte{}).Read(all))
	for name, test := range map[string]struct {
		files         int
		other, getAll bool
	}{"alone": {3, false, true}, "with another": {3, true, true}, "past the backlog": {1, true, false}} {
		t.Run(name, func(t *testing.T) {
			h := &heldOutput{folder: t.TempDir(), capacity: 100_000, backlog: backlogOf(test.files), takeDisk: func(int64) error { return nil }}
			defer h.free()
			stalled, other := testkit.Must(h.open(t.Context(), OutputQuery{Follow: true})), io.Reader(bytes.NewReader(all))
			if test.other {
				other = testkit.Must(h.open(t.Context(), OutputQuery{Follow: true}))
			}
			// The clock of this bubble moves only if a write waits.
			synctest.Test(t, func(t *testing.T) {
				began, got := time.Now(), make([]byte, 70_000)
				for piece := range slices.Chunk(all, len(got)) {
					testkit.Must(h.Write(piece))
					if testkit.Must(io.ReadFull(other, got[:len(piece)])); !bytes.Equal(got[:len(piece)], piece) || time.Since(began) > 0 {
						t.Fatalf("the other reader got other bytes, or the process waited for %s", time.Since(began))
					}
				}
			})
			h.end()
			got, err := io.ReadAll(stalled)
			if !bytes.HasPrefix(all, got) || (len(got) == len(all)) != test.getAll || (err == nil) != test.getAll {
				t.Errorf("the stalled reader got %d of %d bytes: %v", len(got), len(all), err)
			}
			if !h.backlog.count(test.files) {
				t.Error("the backlog was not given back")
			}
		})
	}
}

func TestPastTheBacklogAProcessWaitsForALoneReaderThatMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &heldOutput{capacity: 10, backlog: backlogOf(0), takeDisk: func(int64) error { return nil }}
		reader, written := testkit.Must(h.open(t.Context(), OutputQuery{Follow: true})), make(chan int)
		go func() { written <- testkit.Must(h.Write(make([]byte, 100))) }()
		for range 5 {
			time.Sleep(readerPatience - time.Second)
			testkit.Must(io.ReadFull(reader, make([]byte, 10)))
		}
		stopped := time.Now()
		<-written
		if _, err := reader.Read(make([]byte, 1)); err == nil || time.Since(stopped) != readerPatience {
			t.Errorf("a reader that stopped was waited for %s, and then got %v", time.Since(stopped), err)
		}
	})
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
