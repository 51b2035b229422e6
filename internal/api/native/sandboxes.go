package native

import (
	"encoding/json"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/receipt"
)

func createSandbox(x *exchange, request *client.SandboxRequest) (client.Sandbox, error) {
	if err := x.notZero("ttl_seconds", request.TTLSeconds); err != nil {
		return client.Sandbox{}, err
	}
	made, err := x.Engine.CreateSandbox(x.r.Context(), x.Principal, engine.NewSandbox{Request: *request, IdempotencyKey: x.key})
	if err == nil {
		x.w.Header().Set("Location", prefix+"/sandboxes/"+made.ID)
	}
	return made.Sandbox, err
}

// notZero refuses a field that is given as 0, which to the types means that it was left out.
func (x *exchange) notZero(field string, value int64) error {
	if x.given[field] != nil && value == 0 {
		return door.Invalidf("%s must be above zero", field)
	}
	return nil
}

// selection reads the query of a list of sandboxes or snapshots.
func (x *exchange) selection() (engine.SandboxQuery, error) {
	query := engine.SandboxQuery{AllSubjects: x.Admin, Metadata: map[string]string{}, Page: x.page}
	if strings.Trim(x.page.Cursor, "0123456789abcdef") != "" {
		return query, door.Invalidf("the cursor is not one that this list gave")
	}
	for name, values := range x.query {
		if key, filters := strings.CutPrefix(name, "metadata."); filters && len(values) > 1 {
			return query, door.Invalidf("%.80q is given twice", name)
		} else if filters {
			query.Metadata[key] = values[0]
		}
	}
	return query, nil
}

func listSandboxes(x *exchange, _ *nothing) (client.SandboxPage, error) {
	query, err := x.selection()
	if err != nil {
		return client.SandboxPage{}, err
	}
	found, next, err := x.Engine.Sandboxes(x.r.Context(), x.Principal, query)
	return client.SandboxPage{Sandboxes: described(found), NextCursor: next}, err
}

func described(found []sandbox.Info) []client.Sandbox {
	all := make([]client.Sandbox, len(found))
	for i, info := range found {
		all[i] = info.Sandbox
	}
	return all
}

func getSandbox(x *exchange, _ *nothing) (client.Sandbox, error) {
	owner, err := x.Engine.SandboxOwner(x.r.Context(), x.scope, x.id())
	if err != nil {
		return client.Sandbox{}, err
	}
	found, err := x.Engine.Sandbox(x.r.Context(), owner, x.id())
	return found.Sandbox, err
}

func updateSandbox(x *exchange, update *client.SandboxUpdate) (client.Sandbox, error) {
	if x.given["ttl_seconds"] == nil {
		return client.Sandbox{}, door.Invalidf(`the field "ttl_seconds" is required`)
	}
	updated, err := x.Engine.UpdateSandbox(x.r.Context(), x.Principal, x.id(), engine.SandboxUpdate{TTLSeconds: &update.TTLSeconds})
	return updated.Sandbox, err
}

func deleteSandbox(x *exchange, _ *nothing) (nothing, error) {
	return nothing{}, x.Engine.EndSandbox(x.r.Context(), x.scope, x.id())
}

func pauseSandbox(x *exchange, _ *nothing) (client.Sandbox, error) {
	paused, err := x.Engine.Pause(x.r.Context(), x.Principal, x.id(), false)
	return paused.Sandbox, err
}

func resumeSandbox(x *exchange, _ *nothing) (client.Sandbox, error) {
	resumed, err := x.Engine.Resume(x.r.Context(), x.Principal, x.id())
	return resumed.Sandbox, err
}

// ReceiptPage is a page of a sandbox's chain, or of an owner's receipts.
type ReceiptPage struct {
	Receipts   []receipt.Envelope `json:"receipts"`
	NextCursor string             `json:"next_cursor,omitempty"`
}

func listReceipts(x *exchange, _ *nothing) (ReceiptPage, error) {
	return receiptPage(x.Engine.Chain(x.r.Context(), x.Principal, x.id(), x.page))
}

func receiptPage(stored []json.RawMessage, next string, err error) (ReceiptPage, error) {
	page := ReceiptPage{Receipts: make([]receipt.Envelope, len(stored)), NextCursor: next}
	for i := 0; err == nil && i < len(stored); i++ {
		err = json.Unmarshal(stored[i], &page.Receipts[i])
	}
	return page, err
}
