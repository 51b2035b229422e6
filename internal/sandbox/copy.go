package sandbox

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

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/limits"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file keeps a box's copy of a sandbox. All of it needs the sandbox's turn.

// checkCopy gives up a copy that cannot be used, and brings the chain up to date.
func (s *Sandbox) checkCopy(ctx context.Context) error {
	if s.lease != nil && (s.is(tainted) || s.lease.Dead()) {
		s.dropCopy(nil)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(context.Cause(ctx), s.flush(ctx))
}

// ready resumes the sandbox, and gives it a place in a box, with its variables.
func (s *Sandbox) ready(ctx context.Context) error {
	s.noticeKill(ctx)
	if err := s.Resume(ctx); err != nil {
		return err
	}
	if err := s.makeCopy(ctx); err != nil {
		return err
	}
	return s.restore(ctx)
}

// makeCopy finds the sandbox a place in a box. One with variables keeps its
// place, and so its version of the environment, for as long as they last.
func (s *Sandbox) makeCopy(ctx context.Context) error {
	if s.is(live) {
		return nil
	}
	r := s.registry
	env, err := r.Catalog.Lookup(ctx, s.Environment)
	if err != nil || s.lease != nil && s.lease.Environment() == env.Digest {
		return err
	}
	s.dropCopy(nil)
	spec := box.Spec{State: s.State, Limits: limits.Fill(s.Limits, r.Limits.Defaults), Rollback: s.Rollback, Zygote: guest.ZygoteLibraries, UserHome: s.UserHome}
	gateway, err := r.openGateway(s.owner.Tenant, s.Network, &spec)
	if err != nil {
		return err
	}
	if s.lease, err = r.Pool.Lease(ctx, s.owner, env, spec, s); err != nil {
		return err
	}
	s.ports.moveTo(s.lease)
	s.gateway.Store(gateway)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.on(copyMade)
	s.stale = map[string]struct{}{}
	for path := range s.files.Paths() {
		s.stale[path] = struct{}{}
	}
	return nil
}

// dropCopy ends the box's copy, and with it any variables.
func (s *Sandbox) dropCopy(cause error) {
	if k := s.cell.Load(); k != nil {
		k.spoiled = cmp.Or(cause, box.ErrFailed) // the copy is the running cell's to drop
		return
	}
	if s.lease == nil {
		return
	}
	s.ports.moveTo(nil)
	s.killProcesses(s.whyLost(lostBox))
	s.lease.End(cause)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lease, s.stale, s.writesStay, s.unrestored = nil, nil, false, false
	s.on(copyDropped)
	s.shutGateway()
	s.gateway.Store(nil)
	s.chain.DeferLoss(s.requested(), s.whyLost(lostBox))
	s.killed.Store(false)
}

// giveUpCopy drops the copy if that can be done now, and loses no variables. It takes the turn itself.
func (s *Sandbox) giveUpCopy() bool {
	if !s.Turn.Try() {
		return false
	}
	defer s.Turn.Release()
	s.mu.Lock()
	spare := s.is(copied) || s.is(frozen) && !s.chain.Live
	s.mu.Unlock()
	if spare {
		s.dropCopy(nil)
	}
	return spare
}

// isBroken reports whether an error leaves a box's copy in doubt.
func isBroken(err error) bool {
	return errors.Is(err, box.ErrDead) || errors.Is(err, box.ErrFailed) || errors.Is(err, box.ErrViolation)
}

// noteInterpreter notes that the box has one, before any entry says so. It needs mu.
func (s *Sandbox) noteInterpreter() {
	s.chain.Live = true
	s.on(interpreterStarted)
}

// loseInterpreter declares that it has died between calls, once its last writes are saved.
// replaced says that the box has a new one, for the sake of the processes beside it.
func (s *Sandbox) loseInterpreter(ctx context.Context, replaced bool) error {
	if s.save(ctx, false); s.lease == nil {
		return box.ErrFailed
	}
	return s.locked(func() error {
		s.noteDeath(replaced)
		s.chain.DeferLoss(s.requested(), s.whyLost(lostInterpreter))
		s.killed.Store(false)
		return s.flush(ctx)
	})
}

// noteDeath needs mu. A sandbox whose processes go on stays live.
func (s *Sandbox) noteDeath(replaced bool) {
	if s.unrestored = replaced; replaced {
		s.on(interpreterStarted)
	} else {
		s.on(interpreterLost)
	}
}

// replaceInterpreter is loseInterpreter for an ErrStateLost, and then starts again from the last save if there is one.
func (s *Sandbox) replaceInterpreter(ctx context.Context, lost error) error {
	if err := s.loseInterpreter(ctx, errors.Is(lost, box.ErrNewInterpreter)); err != nil {
		return err
	}
	return s.restore(ctx)
}

// markStale notes that the box's copy may differ at a path and above it. It needs mu.
func (s *Sandbox) markStale(path string) {
	for ; s.stale != nil && path != "" && !s.isStale(path); path = workspace.Parent(path) {
		s.stale[path] = struct{}{}
	}
}

func (s *Sandbox) isStale(path string) bool {
	_, stale := s.stale[path]
	return stale
}

func (s *Sandbox) markDelta(delta workspace.Delta) {
	for _, entry := range delta.Put {
		s.markStale(entry.Path)
	}
	for _, path := range delta.Removed {
		s.markStale(path)
	}
}

// planSync lists what makes the box's copy match the manifest of this moment,
// whose blobs then stay until sync is done. It needs mu.
func (s *Sandbox) planSync() []workspace.Change {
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
			removals = append(removals, workspace.Change{Op: workspace.Remove, Entry: workspace.Entry{Path: path}})
		case !found, workspace.IsRoot(path) && entry.ModTime.IsZero():
		case entry.Linked && first[entry.Inode()] != "":
			puts = append(puts, workspace.Change{Op: workspace.HardLink, Entry: workspace.Entry{Path: path, Target: first[entry.Inode()]}})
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

func (s *Sandbox) sync(ctx context.Context, changes []workspace.Change, open func(workspace.Entry) (io.ReadCloser, error)) error {
	if len(changes) == 0 {
		return nil
	}
	defer s.unpin()
	err := s.registry.write(ctx, s.lease, changes, open)
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, undone := range changes {
			s.markStale(undone.Path)
		}
	}
	return err
}

// push gives the box what was uploaded since it was last given anything.
// If asked is not nil, it is told which files the box then has.
func (s *Sandbox) push(ctx context.Context, asked *receipt.Requested) error {
	s.mu.Lock()
	if asked != nil {
		s.noteFilesBefore(asked)
	}
	changes := s.planSync()
	s.mu.Unlock()
	err := s.sync(ctx, changes, s.openChecked)
	if isBroken(err) {
		s.dropCopy(err)
	}
	return err
}

// openChecked reads a blob for the box. Closing it fails unless the disk still
// had the bytes that were judged and signed for.
func (s *Sandbox) openChecked(file workspace.Entry) (io.ReadCloser, error) {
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
	file workspace.Entry
}

func (c *checkedBlob) Close() error {
	_ = c.blob.Close()
	if hex.EncodeToString(c.sum.Sum(nil)) != c.file.SHA256 {
		return damaged(c.file.Path, errors.New("its blob has another digest"))
	}
	return nil
}

func damaged(path string, cause error) *problem.Error {
	return problem.Unavailable(cause, fmt.Sprintf("the file %.80q cannot be read from the server's disk: upload it again, or delete it", path))
}
