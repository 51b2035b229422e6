package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

// AnswerTool answers a running execution's call of a tool. Do does that for a Call's Tools.
func (c *Client) AnswerTool(ctx context.Context, execution string, result ToolResult) error {
	body, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return c.deliver(ctx, http.MethodPost, "/executions/"+url.PathEscape(execution)+"/tool_results", jsonHeader(), bytes.NewReader(body))
}

// A toolRunner answers one execution's calls of tools, and remembers both sides, to hold them against the receipt.
type toolRunner struct {
	client    *Client
	functions Functions
	ctx       context.Context
	abort     context.CancelCauseFunc // ends the execution

	mu   sync.Mutex
	seen []receipt.ToolCall
}

func (t *toolRunner) start(execution string, call ToolCall) error {
	arguments, err := receipt.JSONDigest(call.Arguments)
	if err != nil {
		return fmt.Errorf("reading a call of a tool: %w", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	place := len(t.seen)
	t.seen = append(t.seen, receipt.ToolCall{Name: call.Name, Arguments: arguments})
	go func() {
		err := t.functions.Answer(t.ctx, call, func(result ToolResult) error {
			t.note(place, result)
			return t.send(execution, result)
		})
		if err != nil {
			t.abort(fmt.Errorf("answering the tool %s: %w", call.Name, err))
		}
	}()
	return nil
}

func (t *toolRunner) note(place int, result ToolResult) {
	var value, failure string
	if result.Error != nil {
		failure = receipt.Digest([]byte(*result.Error))
	} else {
		value, _ = receipt.JSONDigest(result.Value) // the server refuses what has none
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen[place].Value, t.seen[place].Error = value, failure
}

// send tries again after what may pass, which is safe as the server takes one answer.
func (t *toolRunner) send(execution string, result ToolResult) (err error) {
	for _, pause := range []time.Duration{0, time.Second / 5, time.Second} {
		time.Sleep(pause)
		err = t.client.AnswerTool(t.ctx, execution, result)
		refusal, ok := errors.AsType[*Problem](err)
		if err == nil || t.ctx.Err() != nil || ok && refusal.Code != CodeBusy && refusal.Status < http.StatusInternalServerError {
			break
		}
	}
	return err
}

func (t *toolRunner) check(signed *receipt.Receipt) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return signed.CheckToolCalls(t.seen)
}
