package api

import (
	"context"
	"errors"
	"io"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/store"
)

func TestLargeBodiesOfOneTenantTakeTurns(t *testing.T) {
	// A body that declares no length counts as the longest allowed, here all of a tenant's room.
	read := func(ctx context.Context, tenant string, body io.Reader) error {
		ctx, end := context.WithCancel(WithVisit(ctx, &Visit{Caller: Caller{Principal: engine.Principal{Owner: store.Owner{Tenant: tenant}}}}))
		defer end()
		_, err := ReadBody(httptest.NewRequestWithContext(ctx, "POST", "/", io.MultiReader(body)), tenantBodies)
		return err
	}
	large := strings.Repeat("x", smallBody+1)
	body, sender := io.Pipe()
	first := make(chan error)
	go func() { first <- read(t.Context(), "a", body) }()
	_, _ = io.WriteString(sender, large) // returns once the last byte is taken

	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := read(brief, "a", strings.NewReader(large)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a second large body did not wait: %v", err)
	}
	if err := errors.Join(read(t.Context(), "a", strings.NewReader("small")), read(t.Context(), "b", strings.NewReader(large))); err != nil {
		t.Error(err)
	}
	sender.Close()
	if err := errors.Join(<-first, read(t.Context(), "a", strings.NewReader(large))); err != nil {
		t.Error(err)
	}
}

func TestCommasInStringsAreNotValues(t *testing.T) {
	if got := countValues([]byte(`{"a,": "\",\\", "b": [1, ",,"]}`)); got != 2 {
		t.Errorf("got %d", got)
	}
}
