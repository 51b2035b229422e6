package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

// The store does not hear of most calls until they end, so what is about running ones is put to every replica.

// A Question is put to each replica, about what it alone holds.
type Question struct {
	Verb  string
	Scope Scope
	ID    string
}

const (
	verbList       = "list"
	verbCancel     = "cancel" // the call with the ID
	verbDelete     = "delete" // the sandbox with the ID
	verbCheckpoint = "checkpoint"
)

// answerPatience is how long replicas get for a question, unless it has them save variables.
const answerPatience = 5 * time.Second

// Findings answer a Question.
type Findings struct {
	Calls     []client.Activity
	InUse     map[string]sandbox.InUse
	Ended     bool
	Unreached []string
}

// Answer answers for this replica.
func (e *Engine) Answer(ctx context.Context, q Question) (found Findings, err error) {
	switch q.Verb {
	case verbList:
		found = e.listHere(q.Scope)
	case verbCancel:
		found.Ended = e.cancelHere(q.Scope, q.ID)
	case verbDelete:
		found.Ended, err = e.deleteHere(ctx, q.Scope, q.ID)
	case verbCheckpoint:
		e.checkpointHere(ctx)
	default:
		err = fmt.Errorf("this release does not know the question %q", q.Verb)
	}
	return found, err
}

// askAll adds the other replicas' answers to this one's.
func (e *Engine) askAll(ctx context.Context, q Question) (Findings, error) {
	found, err := e.Answer(ctx, q)
	if err != nil || found.Ended || e.config.Ask == nil {
		return found, problem.Wrap(err)
	}
	if q.Verb != verbCheckpoint {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, answerPatience)
		defer cancel()
	}
	others, unreached, err := e.config.Ask(ctx, q)
	for _, other := range others {
		found.Calls, found.Ended = append(found.Calls, other.Calls...), found.Ended || other.Ended
		maps.Copy(found.InUse, other.InUse)
	}
	found.Unreached = unreached
	return found, problem.Wrap(err)
}

// doubt returns the error for something that was not found, if a replica that did not answer may have it.
func (f *Findings) doubt() error {
	if len(f.Unreached) == 0 {
		return nil
	}
	return problem.Unavailable(errors.New(strings.Join(f.Unreached, ", ")), "a replica that may hold this did not answer")
}
