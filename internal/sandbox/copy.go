package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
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
	s.mu.Lock()
	rebuild := s.rebuild
	s.mu.Unlock()
	if s.seat != nil && (rebuild || s.seat.host.dead()) {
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
	for path := range s.files.Paths() {
		s.stale[path] = struct{}{}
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
	s.stale, s.rebuild = nil, false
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

// markStale notes that the box's copy may differ at a path and above it. It needs mu.
func (s *sandbox) markStale(path string) {
	for ; s.stale != nil && path != "" && !s.isStale(path); path = workspace.Parent(path) {
		s.stale[path] = struct{}{}
	}
}

func (s *sandbox) isStale(path string) bool {
	_, stale := s.stale[path]
	return stale
}

func (s *sandbox) markDelta(delta workspace.Delta) {
	for _, entry := range delta.Put {
		s.markStale(entry.Path)
	}
	for _, path := range delta.Removed {
		s.markStale(path)
	}
}

// planSync lists what makes the box's copy match the manifest of this moment,
// whose blobs then stay until sync is done. It needs mu.
func (s *sandbox) planSync() []workspace.Change {
	if len(s.stale) == 0 {
		return nil
	}
	// A file is written once, and its other names are linked to that.
	first := map[string]string{}
	for _, path := range slices.Collect(maps.Keys(s.stale)) {
		if file, _ := s.files.Get(path); file.Linked {
			if _, seen := first[file.Inode()]; !seen {
				first[file.Inode()] = ""
				for name := range s.files.Names(file) {
					s.markStale(name)
				}
			}
		}
	}
	var removals, puts []workspace.Change
	for _, path := range slices.Sorted(maps.Keys(s.stale)) {
		entry, found := s.files.Get(path)
		switch folder, _ := s.files.Get(workspace.Parent(path)); {
		case !found && folder.Kind == workspace.Folder:
			removals = append(removals, workspace.Change{Op: workspace.Remove, Entry: File{Path: path}})
		case !found, workspace.IsRoot(path) && entry.ModTime.IsZero():
		case entry.Linked && first[entry.Inode()] != "":
			puts = append(puts, workspace.Change{Op: workspace.HardLink, Entry: File{Path: path, Target: first[entry.Inode()]}})
		default:
			if puts = append(puts, workspace.Change{Entry: entry}); entry.Linked {
				first[entry.Inode()] = path
			}
		}
	}
	changes := append(removals, puts...) // so that there is room
	if s.stale = map[string]struct{}{}; len(changes) > 0 {
		s.pins++
	}
	return changes
}

func (s *sandbox) sync(ctx context.Context, changes []workspace.Change, open func(File) (io.ReadCloser, error)) error {
	if len(changes) == 0 {
		return nil
	}
	defer s.unpin()
	err := s.seat.write(ctx, changes, open)
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, undone := range changes {
			s.markStale(undone.Path)
		}
	}
	return err
}

// openChecked reads a blob for the box. Closing it fails unless the disk still
// had the bytes that were judged and signed for.
func (s *sandbox) openChecked(file File) (io.ReadCloser, error) {
	blob, err := s.blobs.Content(file)
	if err != nil {
		return nil, damaged(file.Path, err)
	}
	sum := sha256.New()
	return &checkedBlob{io.TeeReader(blob, sum), blob, sum, file}, nil
}

type checkedBlob struct {
	io.Reader
	blob io.Closer
	sum  hash.Hash
	file File
}

func (c *checkedBlob) Close() error {
	_ = c.blob.Close()
	if hex.EncodeToString(c.sum.Sum(nil)) != c.file.SHA256 {
		return damaged(c.file.Path, errors.New("its blob has another digest"))
	}
	return nil
}

func damaged(path string, cause error) *Error {
	return unavailable(cause, fmt.Sprintf("the file %.80q cannot be read from the server's disk: upload it again, or delete it", path))
}
