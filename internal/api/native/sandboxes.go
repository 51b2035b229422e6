package native

import (
	"encoding/json"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/receipt"
)

func createSandbox(x *exchange, request *client.SandboxRequest) (client.Sandbox, error) {
	if x.given["ttl_seconds"] != nil && request.TTLSeconds == 0 {
		return client.Sandbox{}, door.Invalidf("ttl_seconds must be above zero")
	}
	made, err := x.Engine.CreateSandbox(x.r.Context(), x.Principal, engine.NewSandbox{Request: *request, IdempotencyKey: x.key})
	if err == nil {
		x.w.Header().Set("Location", prefix+"/sandboxes/"+made.ID)
	}
	return made.Sandbox, err
}

func listSandboxes(x *exchange, _ *nothing) (client.SandboxPage, error) {
	if strings.Trim(x.page.Cursor, "0123456789abcdef") != "" {
		return client.SandboxPage{}, door.Invalidf("the cursor is not one that this list gave")
	}
	query := engine.SandboxQuery{AllSubjects: x.Admin, Metadata: map[string]string{}, Page: x.page}
	for name, values := range x.query {
		if key, filters := strings.CutPrefix(name, "metadata."); filters && len(values) > 1 {
			return client.SandboxPage{}, door.Invalidf("%.80q is given twice", name)
		} else if filters {
			query.Metadata[key] = values[0]
		}
	}
	found, next, err := x.Engine.Sandboxes(x.r.Context(), x.Principal, query)
	page := client.SandboxPage{Sandboxes: make([]client.Sandbox, len(found)), NextCursor: next}
	for i, info := range found {
		page.Sandboxes[i] = info.Sandbox
	}
	return page, err
}

func getSandbox(x *exchange, _ *nothing) (client.Sandbox, error) {
	found, err := x.Engine.Sandbox(x.r.Context(), x.Principal, x.id())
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
	if x.Admin {
		return nothing{}, x.Engine.DeleteTenantSandbox(x.r.Context(), x.Tenant, x.id())
	}
	return nothing{}, x.Engine.DeleteSandbox(x.r.Context(), x.Principal, x.id())
}

// ReceiptPage is a page of a sandbox's chain.
type ReceiptPage struct {
	Receipts   []receipt.Envelope `json:"receipts"`
	NextCursor string             `json:"next_cursor,omitempty"`
}

func listReceipts(x *exchange, _ *nothing) (ReceiptPage, error) {
	stored, next, err := x.Engine.Chain(x.r.Context(), x.Principal, x.id(), x.page)
	page := ReceiptPage{Receipts: make([]receipt.Envelope, len(stored)), NextCursor: next}
	for i := 0; err == nil && i < len(stored); i++ {
		err = json.Unmarshal(stored[i], &page.Receipts[i])
	}
	return page, err
}
