package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/ledger"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/store"
)

var (
	errNoLedger  = problem.Invalid("this needs a server: there is no ledger here")
	errBadCursor = problem.Invalid("the cursor is not one that this list gave")
)

// Page selects a part of a list.
type Page struct {
	Cursor string // what the page before returned as next
	Limit  int    // 100 if zero; at most 1000 are returned
}

func (p Page) size() (int, error) {
	if p.Limit < 0 {
		return 0, problem.Invalid("limit must be above zero")
	}
	return min(cmp.Or(p.Limit, 100), 1000), nil
}

// Receipt returns the envelope of a principal's receipt, as JSON.
func (e *Engine) Receipt(ctx context.Context, who Principal, id string) (json.RawMessage, error) {
	if e.config.Store == nil {
		return nil, errNoLedger
	}
	stored, err := e.config.Store.Receipt(ctx, id)
	return ledger.Envelope(who.Owner, stored, err)
}

// ExecutionReceipt returns the envelope of a principal's past execution, as JSON.
func (e *Engine) ExecutionReceipt(ctx context.Context, who Principal, execution string) (json.RawMessage, error) {
	if e.config.Store == nil {
		return nil, errNoLedger
	}
	stored, err := e.config.Store.ReceiptOf(ctx, execution)
	return ledger.Envelope(who.Owner, stored, err)
}

// Chain returns a page of a sandbox's receipts, oldest first, even after the
// sandbox has ended. The cursor is a sequence number.
func (e *Engine) Chain(ctx context.Context, who Principal, id string, page Page) (envelopes []json.RawMessage, next string, err error) {
	var after int64
	if page.Cursor != "" {
		if _, err := fmt.Sscanln(page.Cursor, &after); err != nil || after < 0 {
			return nil, "", errBadCursor
		}
	}
	size, err := page.size()
	if err != nil {
		return nil, "", err
	}
	// Loading a sandbox adds what a crash left out of its chain.
	_, gone := e.Sandbox(ctx, who, id)
	if gone != nil && (!errors.Is(gone, problem.ErrNoSandbox) || e.config.Store == nil || id == "") {
		return nil, "", gone
	}
	chain, err := e.config.Store.Chain(ctx, id, after, size+1)
	if err != nil {
		return nil, "", problem.Explain(err)
	}
	if gone != nil && (len(chain) == 0 || chain[0].Owner != who.Owner) {
		return nil, "", gone
	}
	envelopes, next = pageOf(chain, size, func(last store.Receipt) string { return fmt.Sprint(last.Sequence) })
	return envelopes, next, nil
}

// Receipts returns a page of a principal's receipts, oldest first. The cursor is the time and the id of the last one.
func (e *Engine) Receipts(ctx context.Context, who Principal, period client.Period, page Page) (envelopes []json.RawMessage, next string, err error) {
	if e.config.Store == nil {
		return nil, "", errNoLedger
	}
	since, after := period.Since, ""
	if page.Cursor != "" {
		var ms int64
		if _, err := fmt.Sscanf(page.Cursor, "%d-%s", &ms, &after); err != nil || ms < since.UnixMilli() || len(after) != 64 || strings.Trim(after, "0123456789abcdef") != "" {
			return nil, "", errBadCursor
		}
		since = time.UnixMilli(ms)
	}
	size, err := page.size()
	if err != nil {
		return nil, "", err
	}
	found, err := e.config.Store.Receipts(ctx, who.Owner, since, after, period.Until, size+1)
	if err != nil {
		return nil, "", problem.Explain(err)
	}
	envelopes, next = pageOf(found, size, func(last store.Receipt) string { return fmt.Sprintf("%d-%s", last.Time.UnixMilli(), last.ID) })
	return envelopes, next, nil
}

// pageOf cuts a page from a list that has one more receipt if there is another page.
func pageOf(found []store.Receipt, size int, cursor func(last store.Receipt) string) (envelopes []json.RawMessage, next string) {
	if store.FillsPage(found) {
		size = min(size, len(found)-1)
	}
	if len(found) > size {
		found, next = found[:size], cursor(found[size-1])
	}
	for _, stored := range found {
		envelopes = append(envelopes, stored.Envelope)
	}
	return envelopes, next
}
