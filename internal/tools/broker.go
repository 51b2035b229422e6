package tools

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/ids"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Bounds on one execution's calls of tools.
const (
	MaxInFlight      = 64
	MaxCalls         = 100_000
	MaxArgumentBytes = 4 << 20 // of one call
	MaxAnswerBytes   = 16 << 20
	maxTotalBytes    = 1 << 30 // of all arguments
)

const (
	// entryBytes is about what the record of one call holds in memory.
	entryBytes = 512
	// A call that has waited so long gives up its slot. Sooner, a run of quick tools would let the whole queue in.
	yieldAfter = 50 * time.Millisecond
)

// Links tie a Broker to the rest of its execution.
type Links struct {
	// Announce passes a call to the caller. It must not wait.
	Announce func(client.ToolCall)
	// Take reports whether the server has memory for so many more bytes, and Release gives some back.
	Take    func(bytes int64) bool
	Release func(bytes int64)
	// Yield gives the execution's slot up until resume is called.
	Yield func() (resume func())
}

// A Broker stands between one execution's guest, which is hostile, and its caller. It is safe for concurrent use.
type Broker struct {
	told  guest.Tools
	names []string
	wake  chan struct{} // for converse
	ended chan struct{}

	mu       sync.Mutex
	links    Links
	calls    []receipt.ToolCall
	byID     map[string]*pending // nil once it is answered
	waiting  int                 // for the caller
	inFlight int                 // those, and the answers in outbox
	outbox   []answer
	total    int // bytes of arguments
}

type pending struct {
	number uint64 // the guest's
	place  int    // in calls
	held   int64
}

type answer struct {
	line []byte
	sent chan struct{}
}

// NewBroker returns one for tools that Check has passed.
func NewBroker(offered []client.Tool) *Broker {
	return &Broker{
		told:  guest.Tools{Key: ids.New(), Offered: offered, InFlight: MaxInFlight, Bytes: MaxArgumentBytes},
		names: receipt.ToolNames(offered), wake: make(chan struct{}, 1), ended: make(chan struct{}), byID: map[string]*pending{},
	}
}

// Begin returns what the guest is to be told, and the dialogue with it. Call End afterwards.
func (b *Broker) Begin(links Links, wait time.Duration) (*guest.Tools, *box.Dialogue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.links = links
	// The rest of the report's room is for calls that are refused.
	return &b.told, &box.Dialogue{
		ReportBytes: 2 * maxTotalBytes, ToolWait: wait,
		Answer: func(ctx context.Context, to *box.Guest) { b.converse(ctx, to) },
	}
}

// Called takes a call from the guest's report. It returns false if the report is to be read no further.
func (b *Broker) Called(call guest.ToolCall) bool {
	b.mu.Lock()
	b.inFlight++
	flooded, why := b.inFlight > MaxInFlight, b.whyRefused(call)
	b.mu.Unlock()
	if flooded {
		return false
	}
	if why != "" {
		b.refuse(call, why)
		return true
	}
	// It is decoded and digested now, and held, with its event's JSON, until it is answered.
	values, _ := memory.OfJSON(call.Arguments)
	held, passing := 2*int64(len(call.Arguments)), 2*values+4*int64(len(call.Arguments))
	if !b.links.Take(entryBytes + held + passing) {
		return false
	}
	defer b.links.Release(passing)
	arguments, digest, ok := receipt.PortableJSON(call.Arguments)
	if !ok || arguments[0] != '{' {
		b.links.Release(entryBytes + held)
		b.refuse(call, "its arguments are not a plain JSON object: they repeat a key, nest over 64 deep, or hold half a surrogate pair or too large a number")
		return true
	}

	// An id cannot be guessed, so no call leaves the bound on those in flight before its event has been sent.
	id := ids.New()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.byID[id] = &pending{call.Number, len(b.calls), held}
	b.calls = append(b.calls, receipt.ToolCall{Name: call.Name, Arguments: digest})
	b.waiting, b.total = b.waiting+1, b.total+len(call.Arguments)
	b.links.Announce(client.ToolCall{ID: id, Name: call.Name, Arguments: arguments})
	b.nudge()
	return true
}

// whyRefused needs mu.
func (b *Broker) whyRefused(call guest.ToolCall) string {
	switch {
	case !slices.Contains(b.names, call.Name):
		return "this call has no such tool"
	case len(call.Arguments) > MaxArgumentBytes:
		return fmt.Sprintf("its arguments are above the limit of %d bytes", MaxArgumentBytes)
	case len(b.calls) == MaxCalls:
		return fmt.Sprintf("the code has called tools %d times, which is the limit", MaxCalls)
	case b.total+len(call.Arguments) > maxTotalBytes:
		return fmt.Sprintf("the arguments of all calls are above the limit of %d bytes", maxTotalBytes)
	}
	return ""
}

func (b *Broker) refuse(call guest.ToolCall, why string) {
	text, _ := json.Marshal(why) // a string always encodes
	b.mu.Lock()
	defer b.mu.Unlock()
	b.post(call.Number, guest.Refused, text)
}

// post queues an answer for the guest. It needs mu.
func (b *Broker) post(number uint64, kind guest.AnswerKind, content []byte) (sent <-chan struct{}) {
	next := answer{b.told.Answer(number, kind, content), make(chan struct{})}
	b.outbox = append(b.outbox, next)
	b.nudge()
	return next.sent
}

func (b *Broker) nudge() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// ErrEnded answers a caller whose answer came too late.
var ErrEnded = problem.Conflict(nil, "the execution has ended, and takes no more answers")

// Answer gives the guest the caller's answer. It waits until that is on its
// way, so that its memory stays charged to the request that brought it.
func (b *Broker) Answer(ctx context.Context, result client.ToolResult) error {
	kind, content, signed, err := encode(ctx, result)
	if err != nil {
		return err
	}
	b.mu.Lock()
	call, known := b.byID[result.ID]
	switch {
	case b.byID == nil:
		err = ErrEnded
	case !known:
		err = problem.NotFound(nil, "the execution has made no tool call with this id")
	case call == nil:
		err = problem.Conflict(nil, "this tool call has been answered already")
	}
	if err != nil {
		b.mu.Unlock()
		return err
	}
	b.byID[result.ID], b.waiting = nil, b.waiting-1
	b.calls[call.place].Value, b.calls[call.place].Error = signed.Value, signed.Error
	b.links.Release(call.held)
	sent := b.post(call.number, kind, content)
	b.mu.Unlock()
	select {
	case <-sent:
	case <-b.ended:
	}
	return nil
}

// encode checks an answer, and returns it as the guest gets it and as the receipt has it.
func encode(ctx context.Context, result client.ToolResult) (kind guest.AnswerKind, content []byte, signed receipt.ToolCall, err error) {
	if (result.Error == nil) == (len(result.Value) == 0) {
		return 0, nil, signed, problem.Invalid("give either value, which may be null, or error")
	}
	kind, content = guest.Returned, result.Value
	if result.Error != nil {
		kind, signed.Error = guest.Raised, receipt.Digest([]byte(*result.Error))
		content, _ = json.Marshal(result.Error) // a string always encodes
	}
	if len(content) > MaxAnswerBytes {
		return 0, nil, signed, problem.TooLarge(nil, "the answer has %d bytes, above the limit of %d", len(content), MaxAnswerBytes)
	}
	values, _ := memory.OfJSON(content)
	if err = memory.Of(ctx).Take(ctx, memory.Body, values+6*int64(len(content))); err != nil || kind == guest.Raised {
		return kind, content, signed, problem.Wrap(err)
	}
	if signed.Value, err = receipt.JSONDigest(content); err != nil {
		return 0, nil, signed, problem.Invalid("the value is not plain JSON: %v", err)
	}
	var line bytes.Buffer
	err = json.Compact(&line, content)
	return kind, []byte(lineBreaks.Replace(line.String())), signed, err
}

// Node.js takes these for the end of a line.
var lineBreaks = strings.NewReplacer("\u2028", `\u2028`, "\u2029", `\u2029`)

// A listener is a box.Guest.
type listener interface {
	SetWaiting(bool)
	Answer(line []byte)
}

// converse does all that may have to wait for the guest, and follows whether the guest waits for its caller.
func (b *Broker) converse(ctx context.Context, to listener) {
	wasWaiting, resume := false, func() {}
	defer func() { resume() }()
	var long <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-long:
			resume = b.links.Yield()
		case <-b.wake:
		}
		waiting, next := b.next()
		if waiting != wasWaiting {
			resume()
			if wasWaiting, resume, long = waiting, func() {}, nil; waiting {
				long = time.After(yieldAfter)
			}
			to.SetWaiting(waiting)
		}
		if next.line != nil {
			to.Answer(next.line)
			close(next.sent)
		}
	}
}

// next takes an answer from the outbox, if there is one. Its call leaves those
// in flight now, as the guest may make another as soon as it has the answer.
func (b *Broker) next() (waiting bool, first answer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.outbox) > 0 {
		first, b.inFlight = b.outbox[0], b.inFlight-1
		if b.outbox = slices.Delete(b.outbox, 0, 1); len(b.outbox) > 0 {
			b.nudge()
		}
	}
	return b.waiting > 0, first
}

// End takes no more answers, and returns the record for the receipt. Call it once the guest has ended.
func (b *Broker) End() *receipt.ToolCalls {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.byID, b.outbox = nil, nil
	close(b.ended)
	return receipt.RecordToolCalls(b.calls)
}
