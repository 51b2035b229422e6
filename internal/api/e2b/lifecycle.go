package e2b

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// E2B's timeout is how long a sandbox runs. Then it ends, or pauses itself. A
// paused one has no timeout, so it gets the server's longest life.

const (
	defaultTimeout = 300 // seconds

	labelAutoPause  = "e2b.autoPause" // pauseAll or pauseFiles
	labelAutoResume = "e2b.autoResume"
	labelTimeout    = "e2b.timeout"   // the seconds that it was made with
	labelFilesOnly  = "e2b.filesOnly" // it is paused without its memory

	pauseAll, pauseFiles = "memory", "files"
)

var errPaused = errors.New("the sandbox is paused")

type lifecycleRequest struct {
	AutoPause       bool
	AutoPauseMemory *bool
	AutoResume      struct{ Enabled bool }
}

// withMemory reads a setting that is true unless it is given.
func withMemory(setting *bool) bool { return setting == nil || *setting }

func (l lifecycleRequest) label(labels map[string]string) error {
	switch {
	case l.AutoPause && withMemory(l.AutoPauseMemory):
		labels[labelAutoPause] = pauseAll
	case l.AutoPause && l.AutoResume.Enabled:
		return door.Invalidf("autoResume needs a pause that keeps memory")
	case l.AutoPause:
		labels[labelAutoPause] = pauseFiles
	}
	if l.AutoResume.Enabled {
		labels[labelAutoResume] = "true"
	}
	return nil
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func lifecycleOf(labels map[string]string) lifecycle {
	l := lifecycle{"kill", labels[labelAutoResume] != ""}
	if labels[labelAutoPause] != "" {
		l.OnTimeout = "pause"
	}
	return l
}

// endOf returns when a running sandbox's timeout ends, or a paused one is deleted.
func endOf(s sandbox.Info) time.Time {
	if s.Status == client.Paused || s.AutoPause.At.IsZero() {
		return s.ExpiresAt
	}
	return s.AutoPause.At
}

// A life is a timeout in the engine's terms.
type life struct {
	seconds, ttl int64
	pause        sandbox.AutoPause
}

func (l life) update() engine.SandboxUpdate {
	return engine.SandboxUpdate{TTLSeconds: &l.ttl, AutoPause: &l.pause}
}

func (r *request) longestLife() int64 {
	return int64(r.service.Engine.Settings().Bounds.MaxTTL / time.Second)
}

// longestTimeout leaves a sandbox that pauses itself half of its life to be paused in.
func (r *request) longestTimeout(labels map[string]string) int64 {
	if labels[labelAutoPause] != "" {
		return r.longestLife() / 2
	}
	return r.longestLife()
}

// life reads a timeout, counted from now, for the sandbox with these labels.
// Python's client sends it as it was given, so it may have a fraction.
func (r *request) life(timeout *float64, labels map[string]string) (life, error) {
	most := r.longestTimeout(labels)
	asked := *cmp.Or(timeout, new(float64(min(defaultTimeout, most))))
	if asked < 0 || asked > float64(most) {
		return life{}, door.Invalidf("timeout must be from 0 to %d seconds", most)
	}
	seconds := max(int64(math.Ceil(asked)), 1)
	if labels[labelAutoPause] == "" {
		return life{seconds: seconds, ttl: seconds}, nil
	}
	at := time.Now().Add(time.Duration(seconds) * time.Second)
	return life{seconds, r.longestLife(), sandbox.AutoPause{At: at, FilesOnly: labels[labelAutoPause] == pauseFiles}}, nil
}

func (r *request) setTimeout() error {
	var asked struct{ Timeout *float64 }
	if err := r.read(&asked); err != nil {
		return err
	}
	switch {
	case asked.Timeout == nil:
		return door.Invalidf("timeout is required")
	case r.sandbox.Status == client.Paused:
		return problem.Conflict(errPaused, "the sandbox is paused, and has no timeout: connect to it first")
	}
	life, err := r.life(asked.Timeout, r.sandbox.Labels)
	if err == nil {
		err = r.setLife(life.update())
	}
	if err != nil {
		return err
	}
	return r.noContent()
}

// setLife updates a running sandbox. One that was paused meanwhile keeps its long life.
func (r *request) setLife(update engine.SandboxUpdate) error {
	if err := r.update(update); err != nil || r.sandbox.Status != client.Paused {
		return err
	}
	return r.update(engine.SandboxUpdate{TTLSeconds: new(r.longestLife())})
}

func (r *request) pause() error {
	var asked struct{ Memory *bool }
	if err := r.read(&asked); err != nil {
		return err
	}
	wasPaused, update := r.sandbox.Status == client.Paused, engine.SandboxUpdate{TTLSeconds: new(r.longestLife())}
	if !wasPaused {
		filesOnly := !withMemory(asked.Memory)
		if _, err := r.service.Engine.Pause(r.Context(), r.caller.Principal, r.sandbox.ID, filesOnly); err != nil {
			return err
		}
		if filesOnly {
			update.SetLabels = map[string]string{labelFilesOnly: "true"}
		}
	}
	// Also for a repeat, as the first request may have ended between the two steps.
	if err := r.update(update); err != nil {
		return err
	}
	if wasPaused {
		return api.Problemf(client.CodeConflict, "the sandbox is already paused")
	}
	return r.noContent()
}

func (r *request) resume(life life) error {
	if r.sandbox.AutoPause.At.After(time.Now()) { // it must not pause again before it has its new timeout
		if err := r.update(engine.SandboxUpdate{AutoPause: &life.pause}); err != nil {
			return err
		}
	}
	if _, err := r.service.Engine.Resume(r.Context(), r.caller.Principal, r.sandbox.ID); err != nil {
		return err
	}
	update := life.update()
	update.DeleteLabels = []string{labelFilesOnly}
	return r.setLife(update)
}

// connect wakes a paused sandbox. It lengthens a running one's life, and never shortens it.
func (r *request) connect() error {
	var asked struct {
		Timeout *float64
		Memory  *bool
	}
	if err := r.read(&asked); err != nil {
		return err
	}
	life, err := r.life(asked.Timeout, r.sandbox.Labels)
	if err != nil {
		return err
	}
	status := http.StatusOK
	if r.sandbox.Status == client.Paused {
		if status = http.StatusCreated; !withMemory(asked.Memory) {
			_, err = r.service.Engine.Pause(r.Context(), r.caller.Principal, r.sandbox.ID, true)
		}
		if err == nil {
			err = r.resume(life)
		}
	} else if time.Duration(life.seconds)*time.Second > time.Until(endOf(r.sandbox)) {
		err = r.setLife(life.update())
	}
	if err != nil {
		return err
	}
	return r.admit(status, engine.SandboxUpdate{})
}

func paused() error { return problem.Conflict(errPaused, "the sandbox is paused: connect to it first") }

// enterAwake is enterSandbox for the routes that need it running.
func (r *request) enterAwake() error {
	if err := r.enterSandbox(); err != nil {
		return err
	}
	return r.wake()
}

// wake resumes a paused sandbox, if it was made to be woken by traffic.
func (r *request) wake() error {
	if r.sandbox.Status != client.Paused {
		return nil
	}
	labels := r.sandbox.Labels
	if labels[labelAutoResume] == "" || labels[labelFilesOnly] != "" {
		return paused()
	}
	first, _ := strconv.ParseInt(labels[labelTimeout], 10, 64)
	life, err := r.life(new(float64(min(max(first, defaultTimeout), r.longestTimeout(labels)))), labels)
	if err != nil {
		return err
	}
	return r.resume(life)
}

// health wakes no sandbox, as clients ask it whether one is running.
func (r *request) health() error {
	if r.sandbox.Status == client.Paused {
		return paused()
	}
	return r.noContent()
}
