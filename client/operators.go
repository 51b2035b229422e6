package client

import (
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"net/url"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

// Activity is a kept sandbox, or a call that is under way, with what it uses.
type Activity struct {
	ID      string `json:"id"`
	Kind    string `json:"kind"` // KindSandbox, KindOneShot, KindGrading or KindCall
	Tenant  string `json:"tenant"`
	Subject string `json:"subject,omitempty"`
	Sandbox string `json:"sandbox,omitempty"` // in which a KindCall runs
	State   string `json:"state"`             // a State; that of a one-shot or a grading is none
	Status  string `json:"status"`            // Running or Paused for a sandbox, and Running or Queued for the rest

	CPUMS       float64   `json:"cpu_ms"` // since it began
	MemoryBytes int64     `json:"memory_bytes"`
	DiskBytes   int64     `json:"disk_bytes"`
	AgeSeconds  float64   `json:"age_seconds"`
	CreatedAt   time.Time `json:"created_at"`

	Metadata map[string]string `json:"metadata,omitempty"`
}

// The kinds of Activity.
const (
	KindSandbox = "sandbox"
	KindOneShot = "one-shot"
	KindGrading = "grading"
	KindCall    = "call" // in a kept sandbox
)

// Queued is the status of a call that has yet to start.
const Queued = "queued"

// The scopes of a report: whose things it covers.
const (
	ScopeOwner  = "owner"
	ScopeTenant = "tenant" // for an administrator's token
	ScopeServer = "server" // for the commands on the server's own machine
)

// ActivityReport answers GET /activity.
type ActivityReport struct {
	Activity []Activity `json:"activity"` // oldest first
	Scope    string     `json:"scope"`
	// Unreached has the addresses of replicas that did not answer. Their calls are missing, as is their sandboxes' memory.
	Unreached []string `json:"unreached,omitempty"`
}

// OwnerUsage is what one owner has used.
type OwnerUsage struct {
	Tenant    string  `json:"tenant"`
	Subject   string  `json:"subject,omitempty"`
	Calls     int64   `json:"calls"`     // with gradings and processes
	CPUMS     float64 `json:"cpu_ms"`    // of those, and of memory sandboxes between calls
	WallMS    float64 `json:"wall_ms"`   // of calls and gradings
	Sandboxes int64   `json:"sandboxes"` // that are kept now
}

// UsageReport answers GET /usage. Its period is the one asked for, widened to whole hours.
type UsageReport struct {
	Usage []OwnerUsage `json:"usage"` // by tenant and subject
	Scope string       `json:"scope"`
	Since time.Time    `json:"since,omitzero"`
	Until time.Time    `json:"until,omitzero"`
}

// A Period includes Since and excludes Until. A zero time leaves that end open.
type Period struct{ Since, Until time.Time }

// Query returns the period as a request names it.
func (p Period) Query() url.Values {
	query := url.Values{}
	for name, at := range map[string]time.Time{"since": p.Since, "until": p.Until} {
		if !at.IsZero() {
			query.Set(name, at.UTC().Format(time.RFC3339Nano))
		}
	}
	return query
}

// Activity reports the caller's sandboxes and running calls, or for an administrator all of the tenant's.
func (c *Client) Activity(ctx context.Context) (*ActivityReport, error) {
	return exchange[ActivityReport](ctx, c, http.MethodGet, "/activity", nil)
}

// Usage reports the caller's totals, or for an administrator those of each of the tenant's subjects.
func (c *Client) Usage(ctx context.Context, period Period) (*UsageReport, error) {
	return exchange[UsageReport](ctx, c, http.MethodGet, withQuery("/usage", period.Query()), nil)
}

// Receipts lists the caller's receipts, oldest first, and verifies each. That cannot show that none was left out.
func (c *Client) Receipts(ctx context.Context, period Period) iter.Seq2[*receipt.Receipt, error] {
	type page struct {
		Receipts   []json.RawMessage `json:"receipts"`
		NextCursor string            `json:"next_cursor"`
	}
	return func(yield func(*receipt.Receipt, error) bool) {
		for envelope, err := range pages(ctx, c, "/receipts", period.Query(), func(p *page) ([]json.RawMessage, string) { return p.Receipts, p.NextCursor }) {
			var r *receipt.Receipt
			if err == nil {
				r, err = c.openReceipt(envelope)
			}
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}
