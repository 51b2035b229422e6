package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/ids"
)

const labelContext = "e2b.context." // and its id; the value is "LANGUAGE FOLDER"

// A codeContext has its own variables and working directory.
type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Folder   string `json:"cwd"`
}

// languageNamed returns sealbox's name for a language as a client gives it.
func languageNamed(name string) string {
	name = strings.ToLower(name)
	return cmp.Or(map[string]string{"js": client.JavaScript, "ts": client.TypeScript}[name], name, client.Python)
}

func defaultContext(language string) codeContext {
	if language == client.Python {
		return codeContext{"default", language, home}
	}
	return codeContext{"default-" + language, language, home}
}

func (r *request) checkRuns(language string) error {
	return r.service.Engine.CheckRuns(r.Context(), r.sandbox.Environment, language)
}

func (r *request) contexts() []codeContext {
	all, made := []codeContext{defaultContext(client.Python)}, labelled(r.sandbox, labelContext)
	if r.checkRuns(client.JavaScript) == nil {
		all = append(all, defaultContext(client.JavaScript))
	}
	for _, id := range slices.Sorted(maps.Keys(made)) {
		language, folder, _ := strings.Cut(made[id], " ")
		all = append(all, codeContext{id, language, folder})
	}
	return all
}

func (r *request) context(id string) (codeContext, error) {
	for _, found := range append(r.contexts(), defaultContext(client.TypeScript)) {
		if found.ID == id {
			return found, nil
		}
	}
	return codeContext{}, api.Problemf(client.CodeNotFound, "the context %.80q was not found", id)
}

func (r *request) listContexts() error { return r.reply(http.StatusOK, r.contexts()) }

func (r *request) createContext() error {
	var made codeContext
	if err := r.read(&made); err != nil {
		return err
	}
	made = codeContext{ids.New(), languageNamed(made.Language), absolute(made.Folder)}
	switch err := r.checkRuns(made.Language); {
	case err != nil:
		return err
	case strings.ContainsRune(made.Folder, 0):
		return door.Invalidf("cwd has a NUL byte")
	case r.state != client.StateMemory:
		return needsMemory("a context")
	}
	if err := r.update(engine.SandboxUpdate{SetLabels: map[string]string{labelContext + made.ID: made.Language + " " + made.Folder}}); err != nil {
		return err
	}
	return r.reply(http.StatusOK, made)
}

func (r *request) forget() (codeContext, error) {
	found, err := r.context(r.PathValue("context"))
	switch {
	case err != nil:
	case r.state == client.StateVariables: // the saved ones would stay
		err = needsMemory("restarting a context")
	case r.state == client.StateMemory:
		call := r.newCall(client.Request{})
		call.Context = &guest.Context{Name: found.ID, Reset: true}
		_, err = r.service.Engine.Execute(r.Context(), call)
	}
	return found, err
}

func (r *request) restartContext() error {
	if _, err := r.forget(); err != nil {
		return err
	}
	return r.reply(http.StatusOK, nil)
}

func (r *request) removeContext() error {
	found, err := r.forget()
	if err == nil {
		err = r.update(engine.SandboxUpdate{DeleteLabels: []string{labelContext + found.ID}})
	}
	if err != nil {
		return err
	}
	return r.reply(http.StatusOK, nil)
}
