package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// This file is the server's side of saved variables: guest/saved.go has the protocol.

const (
	// A guest has a call's own timeout for saving, held within these.
	leastSaveTime = 5 * time.Second
	mostSaveTime  = time.Minute
	// saveMargin lets a guest that has run out of time name what it left out.
	saveMargin = 3 * time.Second
	// mostAsks may wait for their answers. Each of a guest's processes may ask.
	mostAsks = 1024
)

// A keeper gives one call its sandbox's saved variables if it asks for them,
// and takes the layer that it saves. It needs the sandbox's turn.
type keeper struct {
	told     guest.Saved
	blobs    workspace.Blobs
	takeDisk func(bytes, before int64) error
	layers   workspace.Variables

	asks, saving chan struct{}
	asked        bool
	intact       bool  // every layer was read, and had its digest
	loadErr      error // the server's own failure to read a layer

	blob      *workspace.Writer
	size      int64
	saveErr   error
	overdrawn bool // the layer is past its tenant's share of the disk
}

// newKeeper needs mu, and the call's own files in the manifest.
func (s *Sandbox) newKeeper(task guest.Task, toSave time.Duration) *keeper {
	layers := s.chain.Variables
	takeDisk := func(bytes, before int64) error { return s.registry.Disk.TakeNeeded(s.owner.Tenant, bytes, before) }
	return &keeper{
		told: guest.Saved{
			Task: task, Sandbox: s.ID, Count: s.chain.Sequence + 1, Keys: layers.Keys(), Bytes: layers.Size(),
			// Files that came later take no room from variables that were already saved.
			Room: max(s.room().Bytes-s.files.Usage().Bytes, layers.Size()), Time: toSave,
		},
		blobs: s.blobs, takeDisk: takeDisk, layers: layers, blob: s.blobs.Create(), asks: make(chan struct{}, mostAsks), saving: make(chan struct{}, 1),
	}
}

func (k *keeper) Asked() { k.asked = true; offer(k.asks) }

// Saving gives a cell more time. A task has had its own from the start.
func (k *keeper) Saving() {
	if k.told.Task == "" {
		offer(k.saving)
	}
}

func offer(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (k *keeper) Piece(piece []byte) {
	before := k.size
	if k.size += int64(len(piece)); k.size > k.told.Room || k.saveErr != nil {
		return
	}
	if !k.overdrawn {
		k.saveErr = k.takeDisk(int64(len(piece)), before)
	}
	if errors.Is(k.saveErr, admission.ErrShare) {
		k.overdrawn, k.saveErr = true, nil
	}
	// Past the share a layer can still take the place of larger ones.
	if k.saveErr == nil && (!k.overdrawn || k.size <= k.told.Bytes) {
		_, k.saveErr = k.blob.Write(piece)
	}
}

// inherited reports whether anything of earlier calls was on its way to the guest.
func (k *keeper) inherited() bool { return k.asked && len(k.layers) > 0 }

// dialogue ends the call by cancel if a layer cannot be read for the moment.
func (k *keeper) dialogue(cancel func()) *box.Dialogue {
	answer := func(ctx context.Context, to *box.Guest) {
		saving, sound := k.saving, map[string]bool{}
		for {
			select {
			case <-ctx.Done():
				return
			case <-saving:
				saving = nil // a guest gets more time once
				to.RestartClock(k.told.Time + saveMargin)
			case <-k.asks:
				if k.loadErr = k.send(to, sound); k.loadErr != nil {
					cancel()
					return
				}
			}
		}
	}
	// Each piece has a record's few bytes around it.
	return &box.Dialogue{ReportBytes: k.told.Room + k.told.Room/64 + 1, Answer: answer}
}

// send answers an ask. sound says which layers have been checked, and how that went.
func (k *keeper) send(to io.Writer, sound map[string]bool) error {
	// A write fails only once the call is over, and then nothing is owed.
	out := &lossless{to: to}
	for i := 0; i < len(k.layers) && out.err == nil; i++ {
		if err := k.sendLayer(out, k.layers[i], sound); err != nil && out.err == nil {
			return problem.Unavailable(err, "the saved variables cannot be read from the server's disk")
		}
	}
	_, _ = io.WriteString(out, guest.LayersEnd)
	k.intact = !slices.ContainsFunc(k.layers, func(layer workspace.Layer) bool { return !sound[layer.Blob] })
	return nil
}

func (k *keeper) sendLayer(to io.Writer, layer workspace.Layer, sound map[string]bool) error {
	blob, err := k.blobs.Open(layer.Blob)
	if errors.Is(err, fs.ErrNotExist) || layer.Size == 0 {
		_, err = to.Write(guest.LayerHead(layer.Keys, 0))
		return err
	}
	if err != nil {
		return err
	}
	defer blob.Close()
	// It is checked first, as a guest acts on what it reads at once.
	if _, checked := sound[layer.Blob]; !checked {
		sum := sha256.New()
		if _, err := io.Copy(sum, blob); err != nil {
			return err
		}
		sound[layer.Blob] = hex.EncodeToString(sum.Sum(nil)) == layer.SHA256
	}
	if !sound[layer.Blob] {
		layer.Size = 0
	}
	head := bytes.NewReader(guest.LayerHead(layer.Keys, layer.Size))
	_, err = io.CopyBuffer(to, io.MultiReader(head, io.NewSectionReader(blob, 0, layer.Size)), make([]byte, 256<<10))
	return err
}

// lossless remembers its writer's first error.
type lossless struct {
	to  io.Writer
	err error
}

func (w *lossless) Write(p []byte) (n int, err error) {
	if w.err == nil {
		n, w.err = w.to.Write(p)
	}
	return n, w.err
}

// close ends the layer, and returns the server's own failure in the call, if there was one.
func (k *keeper) close() error { return cmp.Or(k.loadErr, k.saveErr, k.blob.Close()) }

// errUnsaved says that a guest ended without a whole layer.
var errUnsaved = errors.New("the interpreter did not finish saving them")

// saved returns the sandbox's variables with the call's layer, or nil if they
// are unchanged. An error says why the guest's layer is not kept.
func (k *keeper) saved(said *guest.Layer) (*workspace.Variables, error) {
	switch {
	case said == nil:
		return nil, errUnsaved
	case len(said.Keys) == 0 && !said.ReplacesAll:
		return nil, nil
	}
	var content workspace.Entry
	k.blob.Describe(&content)
	below, next := k.layers, workspace.Variables{}
	if said.ReplacesAll {
		below = nil
	}
	if len(said.Keys) > 0 || k.size > 0 {
		next = below.With(workspace.Layer{Blob: content.Blob, Size: k.size, SHA256: content.SHA256, Keys: said.Keys})
	}
	switch {
	case k.told.Task == "" && k.intact && slices.EqualFunc(next, k.layers, sameLayer):
		return nil, nil // the call only read them, so the disk need not be waited for
	case k.size > k.told.Room || next.Size() > k.told.Room:
		return nil, errors.New("the saved variables and the files would be past limits.workspace_mib")
	case k.overdrawn && (k.size > k.told.Bytes || next.Size() > k.told.Bytes):
		return nil, errors.New("the tenant's share of the server's disk is full")
	case len(next.Keys()) > guest.MaxKeys:
		return nil, fmt.Errorf("a sandbox saves at most %d variables and settings", guest.MaxKeys)
	}
	return &next, nil
}

func sameLayer(a, b workspace.Layer) bool {
	return a.SHA256 == b.SHA256 && a.Size == b.Size && slices.Equal(a.Keys, b.Keys)
}

// made names the layer's blob, if it has one. A nil keeper has made none.
func (k *keeper) made() []string {
	if k == nil || k.blob.Name() == "" {
		return nil
	}
	return []string{k.blob.Name()}
}

// discard removes the layer's blob.
func (k *keeper) discard() {
	k.blobs.Remove(k.made()...)
	k.blob = k.blobs.Create()
}

// lostAll gives one reason for all the variables among some keys.
func lostAll(keys []string, reason string) (lost []guest.Lost) {
	for _, key := range keys {
		if !guest.IsSetting(key) {
			lost = append(lost, guest.Lost{Name: key, Reason: reason})
		}
	}
	return lost
}

// roomForFiles is what uploads may take. Where variables are saved after each call, they have theirs. It needs mu.
func (s *Sandbox) roomForFiles() workspace.Usage {
	room := s.room()
	if s.State == client.StateVariables {
		room.Bytes -= s.chain.Variables.Size()
	}
	return room
}
