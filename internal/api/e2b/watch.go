package e2b

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// Clients watch a folder by a stream, or by polling a watcher that the server
// keeps for them. The engine bounds a tenant's watchers and their events.

const (
	// A watcher ends once it has not been polled for so long, or its sandbox has gone.
	abandonedAfter = time.Hour
	checkEvery     = 15 * time.Second
)

type watchRequest struct {
	Path                    string
	Recursive, IncludeEntry bool
}

type watch struct {
	*sandbox.FileWatcher
	includeEntry bool
}

type fileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

func (r *request) beginWatch(in watchRequest) (watch, error) {
	place, err := r.place(in.Path)
	if err != nil {
		return watch{}, err
	}
	watcher, err := r.service.Engine.WatchFiles(r.Context(), r.caller.Principal, r.sandbox.ID, place, in.Recursive)
	return watch{watcher, in.IncludeEntry}, err
}

// eventOf adds the entry as it is now, if that was asked for and it is still there.
func (r *request) eventOf(w watch, change sandbox.FileEvent) fileEvent {
	event := fileEvent{Name: workspace.Text(workspace.Relative(change.Path, w.Folder)), Type: "EVENT_TYPE_" + strings.ToUpper(change.Type)}
	if w.includeEntry && change.Type != client.ChangeRemove && change.Type != client.ChangeRename {
		if file, err := r.service.Engine.StatFile(r.Context(), r.caller.Principal, r.sandbox.ID, change.Path, false); err == nil {
			event.Entry = new(r.entryOf(file))
		}
	}
	return event
}

func (r *request) watchDir() error {
	var in watchRequest
	if err := r.readFrame(&in); err != nil {
		return err
	}
	w, err := r.beginWatch(in)
	if err != nil {
		return err
	}
	defer w.Close()
	out := &stream{w: r.w, mediaType: streamType}
	defer out.end()
	out.send(frame(flagMessage, object{"start": object{}}))
	out.keepAlive(frame(flagMessage, object{"keepalive": object{}}))
	for {
		changes, err := w.Next(r.Context())
		if err != nil {
			return r.endStream(out, object{}, err)
		}
		out.sendWith(func(to io.Writer) {
			for i := 0; i < len(changes) && r.Context().Err() == nil; i++ {
				_, _ = to.Write(frame(flagMessage, object{"filesystem": r.eventOf(w, changes[i])}))
			}
		})
	}
}

// polledWatches holds the watchers that clients poll, by their ids.
type polledWatches struct{ sync.Map }

type polledWatch struct {
	watch
	sandboxID string
	idle      *time.Timer
	end       context.CancelFunc
}

type watcherRequest struct{ WatcherID string }

func (all *polledWatches) create(r *request, in watchRequest) (any, error) {
	w, err := r.beginWatch(in)
	if err != nil {
		return nil, err
	}
	id, engine, who := ids.New(), r.service.Engine, r.caller.Principal
	ctx, end := context.WithCancel(context.Background())
	polled := &polledWatch{w, r.sandbox.ID, time.AfterFunc(abandonedAfter, end), end}
	all.Store(id, polled)
	go func() {
		defer w.Close()
		defer all.Delete(id)
		defer polled.idle.Stop()
		for ticks := time.Tick(checkEvery); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-ticks:
				if _, err := engine.Peek(ctx, who, polled.sandboxID); errors.Is(err, problem.ErrNoSandbox) {
					end()
				}
			}
		}
	}()
	return object{"watcherId": id}, nil
}

func (all *polledWatches) find(r *request, id string) (*polledWatch, error) {
	found, _ := all.Load(id)
	if polled, ok := found.(*polledWatch); ok && polled.sandboxID == r.sandbox.ID {
		return polled, nil
	}
	return nil, &refusal{"not_found", "there is no such watcher: it was stopped, missed changes, went unpolled for an hour, or was lost in a restart"}
}

func (all *polledWatches) poll(r *request, in watcherRequest) (any, error) {
	polled, err := all.find(r, in.WatcherID)
	if err != nil {
		return nil, err
	}
	polled.idle.Reset(abandonedAfter)
	changes, err := polled.Poll(r.Context())
	size := 0
	for _, change := range changes {
		size += sandbox.EntryBytes + 2*len(change.Path)
	}
	if err == nil {
		err = memory.Of(r.Context()).Take(r.Context(), memory.Result, int64(size))
	}
	if err != nil { // later polls must not seem complete
		_, _ = all.remove(r, in)
		return nil, problem.Wrap(err)
	}
	events := make([]fileEvent, len(changes))
	for i, change := range changes {
		events[i] = r.eventOf(polled.watch, change)
	}
	return object{"events": events}, nil
}

func (all *polledWatches) remove(r *request, in watcherRequest) (any, error) {
	polled, err := all.find(r, in.WatcherID)
	if err == nil {
		all.Delete(in.WatcherID)
		polled.end()
	}
	return object{}, err
}
