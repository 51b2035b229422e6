package ledger

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/jsonstream"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// This file gives the repeat of a request with an idempotency key its first answer.

type flightKey struct {
	owner store.Owner
	key   string
}

// A flight is a keyed call that this process is answering.
type flight struct {
	request string
	landed  chan struct{}
}

// Key returns the claim of a key for the request that these values make up.
func Key(owner store.Owner, key string, request ...any) (store.Answer, error) {
	encoded, err := jsonstream.New(request)
	if err != nil {
		return store.Answer{}, problem.Invalid("the request cannot be encoded: %v", err)
	}
	sum := sha256.New()
	_ = encoded.Write(escapingHTML{sum}) // a hash takes all
	sum.Write([]byte("\n"))
	return store.Answer{Owner: owner, Key: key, Request: hex.EncodeToString(sum.Sum(nil))}, nil
}

// escapingHTML gives JSON the form of a json.Encoder's, which stored digests are of.
type escapingHTML struct{ io.Writer }

func (w escapingHTML) Write(p []byte) (int, error) {
	if !bytes.ContainsAny(p, "<>&") {
		return w.Writer.Write(p)
	}
	var escaped bytes.Buffer
	json.HTMLEscape(&escaped, p)
	_, err := escaped.WriteTo(w.Writer)
	return len(p), err
}

func keyReused() error {
	return problem.Conflict(nil, "this idempotency key was used for another request")
}

// Once calls run unless the key has a result, or is about to. The call outlives
// ctx, and may take up to longest. It must pass its result to Answer.
func (l *Ledger) Once(ctx context.Context, claim store.Answer, longest time.Duration, run func(context.Context) (*client.Result, error)) (*client.Result, error) {
	key, mine := flightKey{claim.Owner, claim.Key}, &flight{request: claim.Request, landed: make(chan struct{})}
	l.mu.Lock()
	first := cmp.Or(l.flights[key], mine)
	if l.flights == nil {
		l.flights = map[flightKey]*flight{}
	}
	l.flights[key] = first
	l.mu.Unlock()
	if first == mine {
		claim.Holder, claim.ExpiresAt = l.Holder, time.Now().Add(l.AnswerTTL+longest)
		result, err := l.lead(context.WithoutCancel(ctx), claim, run)
		l.mu.Lock()
		delete(l.flights, key)
		l.mu.Unlock()
		close(mine.landed)
		return result, err
	}
	if first.request != claim.Request {
		return nil, keyReused()
	}
	select {
	case <-first.landed:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return l.Once(ctx, claim, longest, run) // which finds the answer, if there is one
}

func (l *Ledger) lead(ctx context.Context, claim store.Answer, run func(context.Context) (*client.Result, error)) (*client.Result, error) {
	for {
		found, claimed, err := l.Store.ClaimAnswer(ctx, claim, time.Now())
		switch {
		case err != nil:
			return nil, err
		case claimed:
			result, err := run(ctx)
			if err != nil {
				_ = l.Store.ReleaseAnswer(ctx, claim.Owner, claim.Key, claim.Holder) // else a repeat does, below
			}
			return result, err
		case found.Request != claim.Request:
			return nil, keyReused()
		case found.Blob != "":
			return l.recall(ctx, found)
		}
		// If its holder is gone, or is this process, nobody is running it.
		if err := l.Route(ctx, found.Holder); err != nil {
			return nil, err
		}
		if err := l.Store.ReleaseAnswer(ctx, found.Owner, found.Key, found.Holder); err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
}

// Answers are kept in a folder for each period in which they expire, so that
// collecting them needs no list.
const answerPeriod = 10 * time.Minute

func (l *Ledger) answersUntil(expiry time.Time) workspace.Blobs {
	end := expiry.Truncate(answerPeriod).Add(answerPeriod)
	return workspace.Blobs(filepath.Join(l.AnswerDir, strconv.FormatInt(end.Unix(), 10)))
}

// Answer has a result stored as a key's answer, together with its entry.
func (l *Ledger) Answer(claim store.Answer, n *Entry, result *client.Result) {
	n.Signed = func() error {
		result.Receipt, n.With.Answer = n.Envelope, &claim
		claim.Holder, claim.ExpiresAt = l.Holder, time.Now().Truncate(time.Millisecond).Add(l.AnswerTTL)
		blobs := l.answersUntil(claim.ExpiresAt)
		blob := blobs.Create()
		err := cmp.Or(writeResult(blob, result), blob.Close())
		if claim.Blob = blob.Name(); err == nil {
			err = blobs.Sync(claim.Blob)
		}
		if err != nil {
			blobs.Remove(claim.Blob)
		}
		return err
	}
}

func (l *Ledger) recall(ctx context.Context, answer store.Answer) (*client.Result, error) {
	blob, err := l.answersUntil(answer.ExpiresAt).Open(answer.Blob)
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	info, err := blob.Stat()
	if err == nil {
		err = memory.Of(ctx).Take(ctx, memory.Result, 2*info.Size())
	}
	if err != nil {
		return nil, err
	}
	return readResult(blob)
}

// CreateOnce returns the id that a key stands for, which create makes if there
// is none. The key is claimed last, so that it never names what was not made.
// If another server wins the race, undo is given the id that is not needed.
func (l *Ledger) CreateOnce(ctx context.Context, claim store.Answer, create func() (string, error), undo func(string)) (string, error) {
	// A claim that has already expired only asks whether there is another.
	claim.ExpiresAt = time.Now().Add(-time.Minute)
	found, claimed, err := l.Store.ClaimAnswer(ctx, claim, time.Now())
	if err == nil && claimed {
		if claim.Blob, err = create(); err != nil {
			return "", err
		}
		claim.ExpiresAt = time.Now().Add(l.AnswerTTL)
		if found, claimed, err = l.Store.ClaimAnswer(ctx, claim, time.Now()); claimed {
			return claim.Blob, nil
		}
		undo(claim.Blob)
	}
	if err == nil && found.Request != claim.Request {
		err = keyReused()
	}
	return found.Blob, err
}

// Collect deletes the marks, records and answers that have expired.
func (l *Ledger) Collect(ctx context.Context) error {
	now := time.Now()
	periods, err := workspace.Blobs(l.AnswerDir).Names()
	err = cmp.Or(l.Store.Expire(ctx, now), err)
	for _, period := range periods {
		if end, bad := strconv.ParseInt(period, 10, 64); bad == nil && now.Unix() > end {
			err = cmp.Or(err, os.RemoveAll(filepath.Join(l.AnswerDir, period)))
		}
	}
	return err
}
