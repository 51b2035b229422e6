package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// This file tells callers of changes to a folder, as the manifest takes them.
// While a caller waits, what processes write is saved often.

const (
	// lookEvery is the pause between two saves for a watcher. It grows with the time that a save takes.
	lookEvery = 100 * time.Millisecond
	// A tenant's watchers, and the events that may wait for all of them together.
	mostWatchers = 1024
	mostEvents   = 200_000
)

// A FileEvent is one change. Its type is one of client's.
type FileEvent struct{ Type, Path string }

// A FileWatcher gathers the changes in a folder, and keeps its sandbox loaded until it is closed.
type FileWatcher struct {
	Folder string // where the path that was asked for leads

	sandbox   *Sandbox
	recursive bool
	woken     chan struct{}
	closing   sync.Once

	mu     sync.Mutex
	events []FileEvent
	err    error
}

// WatchFiles begins to gather the changes in a folder, or with recursive anywhere below it.
func (s *Sandbox) WatchFiles(ctx context.Context, path string, recursive bool) (*FileWatcher, error) {
	w := &FileWatcher{sandbox: s, recursive: recursive, woken: make(chan struct{}, 1)}
	err := s.read(ctx, func() error {
		folder, err := findFolder(s.files, path)
		if err != nil {
			return err
		}
		if !s.registry.watchers.add(s.owner.Tenant, 1, mostWatchers) {
			return problem.Busy("the tenant watches %d folders: stop watching some", mostWatchers)
		}
		w.Folder, s.watchers = folder.Path, append(s.watchers, w)
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.registry.countUse(s, 1)
	return w, nil
}

// Close ends the watch.
func (w *FileWatcher) Close() {
	w.closing.Do(func() {
		s := w.sandbox
		s.mu.Lock()
		s.watchers = slices.DeleteFunc(s.watchers, func(other *FileWatcher) bool { return other == w })
		s.mu.Unlock()
		w.fail(context.Canceled)
		_, _ = w.take()
		s.registry.watchers.add(s.owner.Tenant, -1, mostWatchers)
		s.Done()
	})
}

// Poll returns the changes up to now, since it or Next last returned.
func (w *FileWatcher) Poll(ctx context.Context) ([]FileEvent, error) {
	w.sandbox.exchange(ctx)
	return w.take()
}

// Next waits for changes. Its error says that the watch is over: the sandbox has gone, or changes were missed.
func (w *FileWatcher) Next(ctx context.Context) ([]FileEvent, error) {
	s := w.sandbox
	for {
		if began, due := time.Now(), s.nextLook.Load(); began.UnixNano() >= due && s.nextLook.CompareAndSwap(due, began.Add(lookEvery).UnixNano()) {
			s.exchange(ctx)
			s.nextLook.Store(time.Now().Add(max(lookEvery, 4*time.Since(began))).UnixNano())
		}
		if events, err := w.take(); len(events) > 0 || err != nil {
			return events, err
		}
		select {
		case <-w.woken:
		case <-time.After(time.Until(time.Unix(0, s.nextLook.Load()))):
		case <-ctx.Done():
			return nil, problem.Wrap(context.Cause(ctx))
		}
	}
}

// take gives the error only once no event is left.
func (w *FileWatcher) take() (events []FileEvent, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if events, w.events = w.events, nil; len(events) == 0 {
		return nil, problem.Wrap(w.err)
	}
	w.countEvents(-len(events))
	return events, nil
}

func (w *FileWatcher) countEvents(n int) bool {
	return w.sandbox.registry.unreadEvents.add(w.sandbox.owner.Tenant, n, mostEvents)
}

func (w *FileWatcher) fail(why error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = why
	}
	offer(w.woken)
}

func (w *FileWatcher) add(event FileEvent) {
	if !workspace.Below(event.Path, w.Folder) || !w.recursive && workspace.Parent(event.Path) != w.Folder {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.err != nil:
	case !w.countEvents(1):
		w.err = problem.Conflict(nil, "more than %d changes were waiting to be read, so some are missed: list the folder, and watch it again", mostEvents)
	default:
		w.events = append(w.events, event)
	}
	offer(w.woken)
}

// announce tells the watchers of an edit that has been stored with this entry. It needs mu.
func (s *Sandbox) announce(edit *workspace.Edit, asked *receipt.Requested) {
	if len(s.watchers) == 0 {
		return
	}
	moved := len(asked.Changes) == 1 && asked.Changes[0].Op == "move"
	for old, now := range edit.Changes() {
		for _, event := range eventsOf(old, now) {
			if moved && event.Type == client.ChangeRemove {
				event.Type = client.ChangeRename
			}
			for _, w := range s.watchers {
				w.add(event)
			}
		}
	}
}

// eventsOf takes what was at a path and what is now. Either may be nil.
func eventsOf(old, now *workspace.Entry) (events []FileEvent) {
	if old != nil && (now == nil || now.Kind != old.Kind) {
		events, old = append(events, FileEvent{client.ChangeRemove, old.Path}), nil
	}
	switch {
	case now == nil:
		return events
	case old == nil:
		events, old = append(events, FileEvent{client.ChangeCreate, now.Path}), now
		if now.Size > 0 {
			events = append(events, FileEvent{client.ChangeWrite, now.Path})
		}
	case now.Kind != workspace.Folder && (now.SHA256 != old.SHA256 || now.Target != old.Target || !now.ModTime.Equal(old.ModTime)):
		events = append(events, FileEvent{client.ChangeWrite, now.Path})
	}
	if now.Mode != old.Mode {
		events = append(events, FileEvent{client.ChangeChmod, now.Path})
	}
	return events
}
