package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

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
	if store.FillsPage(chain) {
		size = min(size, len(chain)-1)
	}
	if len(chain) > size {
		chain, next = chain[:size], fmt.Sprint(chain[size-1].Sequence)
	}
	for _, stored := range chain {
		envelopes = append(envelopes, stored.Envelope)
	}
	return envelopes, next, nil
}
