package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// This file keeps a box's copy of a sandbox. All of it needs the sandbox's turn.

// checkSeat gives up a seat whose box has died, and brings the chain up to date.
func (s *sandbox) checkSeat(ctx context.Context) error {
	if s.seat != nil && s.seat.host.dead() {
		s.unseat(nil)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(context.Cause(ctx), s.settle(ctx))
}

// takeSeat finds the sandbox a place in a box. One with variables keeps its
// place, and so its version of the environment, for as long as they last.
func (s *sandbox) takeSeat(ctx context.Context) error {
	if s.seat != nil && s.live() {
		return nil
	}
	e := s.engine
	env, err := e.catalog.lookup(ctx, s.settings.Environment)
	if err != nil {
		return err
	}
	if s.seat != nil && s.seat.host.env.Digest == env.Digest {
		return nil
	}
	s.unseat(nil)
	spec := box.Spec{State: box.Memory, Limits: boxLimits(fill(s.settings.Limits, e.config.Defaults)), Rollback: s.settings.Rollback}
	spec.Preloaded = len(e.config.Preload) > 0
	if s.settings.State == client.StateFiles {
		spec.State = box.Files
	}
	if s.seat, err = e.takeSeat(ctx, s.owner, env, spec); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale = map[string]struct{}{}
	for file := range s.files.List("", "") {
		s.stale[file.Path] = struct{}{}
	}
	return nil
}

// unseat ends the box's copy, and with it any variables.
func (s *sandbox) unseat(cause error) {
	if s.seat == nil {
		return
	}
	s.engine.leaveSeat(s.seat, cause)
	s.seat = nil
	s.spare.Store(false)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale = nil
	s.loseVariables(lostBox)
}

// vacate gives up the seat if that can be done now, and loses no variables. It
// takes the turn itself.
func (s *sandbox) vacate() bool {
	if !s.turn.try() {
		return false
	}
	defer s.turn.release()
	if s.seat == nil || s.live() {
		return false
	}
	s.unseat(nil)
	return true
}

// soil notes that the box's copy may differ at a path and above it. It needs mu.
func (s *sandbox) soil(path string) {
	for ; s.stale != nil && path != ""; path = workspace.Parent(path) {
		s.stale[path] = struct{}{}
	}
}

// A syncStep puts an entry into the box, or removes what is at its path.
type syncStep struct {
	workspace.Entry
	remove bool
}

// planSync lists what makes the box's copy match the manifest of this moment,
// whose blobs then stay until sync is done. It needs mu.
func (s *sandbox) planSync() []syncStep {
	if len(s.stale) == 0 {
		return nil
	}
	var removals, puts []syncStep
	for _, path := range slices.Sorted(maps.Keys(s.stale)) {
		if file, ok := s.files.Get(path); ok {
			puts = append(puts, syncStep{Entry: file})
		} else {
			removals = append(removals, syncStep{workspace.Entry{Path: path}, true})
		}
	}
	s.stale, s.pinned = map[string]struct{}{}, true
	return append(removals, puts...) // so that there is room
}

func (s *sandbox) sync(ctx context.Context, steps []syncStep) error {
	if len(steps) == 0 {
		return nil
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, undone := range steps {
			s.soil(undone.Path)
		}
		s.pinned = false
		s.removeFreed()
	}()
	removed := map[string]bool{}
	for ; len(steps) > 0; steps = steps[1:] {
		var err error
		switch step := steps[0]; {
		case step.Folder:
			err = s.seat.put(ctx, box.Entry{Path: step.Path, Folder: true}, nil)
		case !step.remove:
			err = s.send(ctx, step.Entry)
		default:
			if removed[step.Path] = true; !removed[workspace.Parent(step.Path)] {
				err = s.seat.sandbox.Remove(context.WithoutCancel(ctx), step.Path)
			}
			if errors.Is(err, box.ErrBadPath) { // a process keeps making it again, so it is the guest's now
				err = nil
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// send puts a file into the box, and checks on the way that the disk still has
// the bytes that were judged and signed for.
func (s *sandbox) send(ctx context.Context, file workspace.Entry) error {
	blob, err := s.blobs.Open(file.Blob)
	if err != nil {
		return damaged(file.Path, err)
	}
	defer blob.Close()
	sum := sha256.New()
	if info, err := blob.Stat(); err != nil || info.Size() != file.Size {
		return damaged(file.Path, cmp.Or(err, errors.New("its blob has another size")))
	}
	err = s.seat.put(ctx, box.Entry{Path: file.Path, Size: file.Size, Executable: file.Executable}, io.TeeReader(blob, sum))
	if err == nil && hex.EncodeToString(sum.Sum(nil)) != file.SHA256 {
		return damaged(file.Path, errors.New("its blob has another digest"))
	}
	return err
}

func damaged(path string, cause error) *Error {
	return unavailable(cause, fmt.Sprintf("the file %.80q cannot be read from the server's disk: upload it again, or delete it", path))
}
