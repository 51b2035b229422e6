package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

type flightKey struct {
	owner Owner
	key   string
}

// A flight is a call with an idempotency key that this process is answering.
type flight struct {
	request string
	landed  chan struct{}
	result  *client.Result
	err     error
}

func digestOf(parts ...any) (string, error) {
	sum := sha256.New()
	err := json.NewEncoder(sum).Encode(parts)
	return hex.EncodeToString(sum.Sum(nil)), err
}

func keyReused() *Error {
	return conflict(nil, "this idempotency key was used for another request")
}

// once runs a call unless its key has an answer, or is about to.
func (e *Engine) once(ctx context.Context, call *Call, events *feed) (*client.Result, error) {
	if e.config.Store == nil {
		return nil, noLedger()
	}
	if err := checkName("the idempotency key", call.IdempotencyKey); err != nil {
		return nil, err
	}
	request, err := digestOf("execution", call.Sandbox, call.Request, call.Verb, call.VerbArgs)
	if err != nil {
		return nil, invalid("the request cannot be encoded: %v", err)
	}
	if call.Sandbox != "" {
		// Its holder answers, but an answer outlives its sandbox.
		if _, err := e.Sandbox(ctx, call.Owner, call.Sandbox); err != nil && !errors.Is(err, ErrNoSandbox) {
			return nil, err
		}
	}

	key, mine := flightKey{call.Owner, call.IdempotencyKey}, &flight{request: request, landed: make(chan struct{})}
	e.mu.Lock()
	first := cmp.Or(e.flights[key], mine)
	e.flights[key] = first
	e.mu.Unlock()
	if first != mine {
		return e.follow(ctx, first, request, call, events)
	}
	mine.result, mine.err = e.lead(context.WithoutCancel(ctx), call, events, request)
	e.mu.Lock()
	delete(e.flights, key)
	e.mu.Unlock()
	close(mine.landed)
	return mine.result, explained(mine.err)
}

func (e *Engine) follow(ctx context.Context, first *flight, request string, call *Call, events *feed) (*client.Result, error) {
	if first.request != request {
		return nil, keyReused()
	}
	select {
	case <-first.landed:
	case <-ctx.Done():
		return nil, explain(ctx.Err())
	}
	if first.err != nil {
		return e.once(ctx, call, events)
	}
	events.replay(first.result)
	return first.result, nil
}

func (e *Engine) lead(ctx context.Context, call *Call, events *feed, request string) (*client.Result, error) {
	ledger := e.config.Store
	mine := store.Answer{
		Owner: call.Owner, Key: call.IdempotencyKey, Request: request, Holder: e.config.Replica,
		ExpiresAt: time.Now().Add(e.config.Bounds.AnswerTTL + seconds(e.config.Max.TimeoutSeconds)),
	}
	for {
		found, claimed, err := ledger.ClaimAnswer(ctx, mine, time.Now())
		switch {
		case err != nil:
			return nil, err
		case claimed:
			result, err := e.execute(ctx, call, events, &mine)
			if err != nil {
				_ = ledger.ReleaseAnswer(ctx, mine.Owner, mine.Key, mine.Holder) // else a repeat does, below
			}
			return result, err
		case found.Request != request:
			return nil, keyReused()
		case found.Blob != "":
			return e.recall(found, events)
		}
		// If its holder is gone, or is this process, nobody is running it.
		if err := e.route(ctx, found.Holder); err != nil {
			return nil, err
		}
		if err := ledger.ReleaseAnswer(ctx, found.Owner, found.Key, found.Holder); err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
}

// Answers are kept in a folder for each period in which they expire, so that
// collecting them needs no list.
const answerPeriod = 10 * time.Minute

func (e *Engine) answersDir() string { return filepath.Join(e.config.BlobDir, "answers") }

func (e *Engine) answersUntil(expiry time.Time) workspace.Blobs {
	end := expiry.Truncate(answerPeriod).Add(answerPeriod)
	return workspace.Blobs(filepath.Join(e.answersDir(), strconv.FormatInt(end.Unix(), 10)))
}

// keepAnswer writes a result to disk, and returns the row that names it.
func (e *Engine) keepAnswer(answer store.Answer, result *client.Result) (*store.Answer, error) {
	answer.ExpiresAt = storedNow().Add(e.config.Bounds.AnswerTTL)
	blobs := e.answersUntil(answer.ExpiresAt)
	blob := blobs.Create()
	err := cmp.Or(json.NewEncoder(blob).Encode(result), blob.Close())
	if answer.Blob = blob.Name(); err == nil {
		err = blobs.Sync(answer.Blob)
	}
	if err != nil {
		blob.Discard()
	}
	return &answer, err
}

func (e *Engine) recall(answer store.Answer, events *feed) (*client.Result, error) {
	blob, err := e.answersUntil(answer.ExpiresAt).Open(answer.Blob)
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	var result client.Result
	if err := json.NewDecoder(blob).Decode(&result); err != nil {
		return nil, err
	}
	events.replay(&result)
	return &result, nil
}

func (e *Engine) collectAnswers(now time.Time) error {
	periods, err := workspace.Blobs(e.answersDir()).Names()
	for _, period := range periods {
		if end, bad := strconv.ParseInt(period, 10, 64); bad == nil && now.Unix() > end {
			err = cmp.Or(err, os.RemoveAll(filepath.Join(e.answersDir(), period)))
		}
	}
	return err
}

// createOnce makes a sandbox unless its key already stands for one. The key is
// claimed last, so that it never names a sandbox that was not made.
func (e *Engine) createOnce(ctx context.Context, owner Owner, asked NewSandbox, made spec, ttl time.Duration) (Sandbox, error) {
	request, err := digestOf("sandbox", asked.Request, asked.Labels)
	if err != nil {
		return Sandbox{}, err
	}
	// A claim that has already expired only asks whether there is another.
	mine := store.Answer{Owner: owner, Key: asked.IdempotencyKey, Request: request, ExpiresAt: time.Now().Add(-time.Minute)}
	found, claimed, err := e.config.Store.ClaimAnswer(ctx, mine, time.Now())
	if err == nil && claimed {
		var created Sandbox
		if created, err = e.create(ctx, owner, made, ttl); err != nil {
			return Sandbox{}, err
		}
		mine.Blob, mine.ExpiresAt = created.ID, time.Now().Add(e.config.Bounds.AnswerTTL)
		if found, claimed, err = e.config.Store.ClaimAnswer(ctx, mine, time.Now()); claimed {
			return created, nil
		}
		_ = e.DeleteSandbox(ctx, owner, created.ID) // if this fails, it expires
	}
	if err != nil {
		return Sandbox{}, err
	}
	if found.Request != request {
		return Sandbox{}, keyReused()
	}
	return e.Sandbox(ctx, owner, found.Blob)
}
