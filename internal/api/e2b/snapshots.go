package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// To E2B's clients a snapshot is a template, whose id is ID:default, or sealbox/NAME:TAG if it has a name.
const (
	team, defaultTag = "sealbox/", "default"

	labelName   = "e2b.name"   // as NAME:TAG
	labelSource = "e2b.source" // the id of the sandbox that it was taken of
)

var validName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\w[\w.-]{0,127}:\w[\w.-]{0,127}$`) })

// tagged returns a name or an id as NAME:TAG, however a client spells it.
func tagged(given string) string {
	name, tag, _ := strings.Cut(strings.TrimPrefix(given, team), ":")
	return name + ":" + cmp.Or(tag, defaultTag)
}

// isCalled says whether a client means a snapshot by a name or an id.
func isCalled(s sandbox.SnapshotInfo, given string) bool {
	return tagged(given) == s.Labels[labelName] || tagged(given) == tagged(s.ID)
}

func describeSnapshot(s sandbox.SnapshotInfo) object {
	if name := s.Labels[labelName]; name != "" {
		return object{"snapshotID": team + name, "names": []string{team + name}}
	}
	return object{"snapshotID": tagged(s.ID), "names": []string{}}
}

// snapshots returns this door's, oldest first. With a name or an id, it returns only those that are called so.
func (r *request) snapshots(called string) ([]sandbox.SnapshotInfo, error) {
	all, err := everyPage(r, r.service.Engine.Snapshots, engine.SandboxQuery{Labels: map[string]string{labelMade: "true"}})
	return slices.DeleteFunc(all, func(s sandbox.SnapshotInfo) bool { return called != "" && !isCalled(s, called) }), err
}

// snapshot returns the one that a name or an id stands for.
func (r *request) snapshot(called string) (sandbox.SnapshotInfo, error) {
	found, err := r.snapshots(called)
	if err != nil || len(found) == 0 {
		return sandbox.SnapshotInfo{}, problem.Wrap(cmp.Or(err, problem.ErrNoSnapshot))
	}
	return found[len(found)-1], nil
}

func (r *request) createSnapshot() error {
	var asked struct {
		Name   string
		Memory *bool
	}
	if err := r.read(&asked); err != nil {
		return err
	}
	wanted := engine.NewSnapshot{Labels: carried(r.sandbox.Labels)}
	if wanted.Labels[labelSource] = r.sandbox.ID; asked.Name != "" {
		if wanted.Labels[labelName] = tagged(asked.Name); !validName().MatchString(tagged(asked.Name)) {
			return door.Invalidf("the name %.80q is not NAME or NAME:TAG, each of up to 128 letters, digits and marks from ._-", asked.Name)
		}
	}
	take := r.service.Engine.CreateSnapshot
	if !withMemory(asked.Memory) {
		take = r.snapshotFiles
	}
	made, err := take(r.Context(), r.caller.Principal, r.sandbox.ID, wanted)
	if err == nil && asked.Name != "" {
		err = r.replace(made)
	}
	if err != nil {
		return err
	}
	return r.reply(http.StatusCreated, describeSnapshot(made))
}

// snapshotFiles takes the snapshot of a fork that has dropped its variables, so that the sandbox keeps its own.
func (r *request) snapshotFiles(ctx context.Context, who engine.Principal, id string, wanted engine.NewSnapshot) (sandbox.SnapshotInfo, error) {
	e := r.service.Engine
	forks, err := e.Fork(ctx, who, id, engine.NewForks{Request: client.ForkRequest{Count: 1}})
	if err != nil {
		return sandbox.SnapshotInfo{}, err
	}
	defer func() { _ = e.DeleteSandbox(context.WithoutCancel(ctx), who, forks[0].ID) }() // or else it expires
	if _, err := e.Pause(ctx, who, forks[0].ID, true); err != nil {
		return sandbox.SnapshotInfo{}, err
	}
	return e.CreateSnapshot(ctx, who, forks[0].ID, wanted)
}

// replace deletes the older snapshots of a new one's name.
func (r *request) replace(made sandbox.SnapshotInfo) error {
	name := made.Labels[labelName]
	found, err := r.snapshots(name)
	if err != nil {
		return err
	}
	return r.deleteAll(slices.DeleteFunc(found, func(s sandbox.SnapshotInfo) bool { return s.ID >= made.ID || s.Labels[labelName] != name }))
}

func (r *request) deleteAll(snapshots []sandbox.SnapshotInfo) error {
	for _, s := range snapshots {
		if err := r.service.Engine.DeleteSnapshot(r.Context(), r.caller.Principal, s.ID); err != nil && !errors.Is(err, problem.ErrNoSnapshot) {
			return err
		}
	}
	return nil
}

func (r *request) listSnapshots() error {
	asked := r.URL.Query()
	found, err := r.snapshots(asked.Get("name"))
	if err != nil {
		return err
	}
	if of := asked.Get("sandboxID"); of != "" {
		found = slices.DeleteFunc(found, func(s sandbox.SnapshotInfo) bool { return s.Labels[labelSource] != of })
	}
	return replyPage(r, found, func(s sandbox.SnapshotInfo) string { return s.ID }, describeSnapshot)
}

func (r *request) deleteSnapshot() error {
	found, err := r.snapshots(r.PathValue("snapshot"))
	if err != nil || len(found) == 0 {
		return problem.Wrap(cmp.Or(err, problem.ErrNoSnapshot))
	}
	if err := r.deleteAll(found); err != nil {
		return err
	}
	return r.noContent()
}
