package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/replica"
)

// NewLog returns the logger that the settings ask for. Both of its formats
// escape what they are given, and no token gets through.
func NewLog(w io.Writer, level slog.Level, format string) (*slog.Logger, error) {
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: redact}
	switch format {
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	}
	return nil, fmt.Errorf("log-format must be text or json, not %q", format)
}

func redact(_ []string, attr slog.Attr) slog.Attr {
	const longest = 8 << 10
	switch value := attr.Value.Any().(type) {
	case string, error:
		text := api.Redact(fmt.Sprint(value))
		return slog.String(attr.Key, text[:min(len(text), longest)])
	}
	return attr
}

// statusCallerLeft is what logs and metrics say, as nginx's do, of a request that its caller gave up.
const statusCallerLeft = 499

// An observer stands in front of all routes. It paces, counts, traces and logs
// each request, and keeps a panic to the request that caused it.
type observer struct {
	next     http.Handler
	patience time.Duration
	log      *slog.Logger
	metrics  *metrics
	tracing  *tracing // nil when off
}

func (o *observer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	visit := &api.Visit{Route: "unmatched"}
	ctx := api.WithVisit(r.Context(), visit)
	if o.tracing != nil {
		ctx = o.tracing.begin(ctx, r)
	}
	r = r.WithContext(ctx)
	paced := pace(w, r, o.patience)
	w.Header().Set("X-Content-Type-Options", "nosniff")

	o.metrics.inFlight.Inc()
	defer func() {
		abort := o.recovered(paced, r, recover())
		paced.arm()
		status, took := cmp.Or(paced.status, http.StatusOK), time.Since(start)
		if status == http.StatusServiceUnavailable && errors.Is(visit.Cause, context.Canceled) && ctx.Err() != nil {
			status = statusCallerLeft
		}
		o.metrics.inFlight.Dec()
		if !replica.Forwarded(ctx) {
			o.metrics.request(visit.Route, status, took)
			o.logRequest(ctx, visit, status, took)
		}
		if o.tracing != nil {
			o.tracing.end(ctx, visit, status)
		}
		if abort {
			panic(http.ErrAbortHandler)
		}
	}()
	o.next.ServeHTTP(paced, r)
}

// recovered answers for a handler that panicked, or else says to cut the connection.
func (o *observer) recovered(w *reply, r *http.Request, cause any) (abort bool) {
	if cause == nil || cause == http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
		return cause != nil
	}
	o.log.Error("a handler panicked", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
	if w.status != 0 {
		return true
	}
	api.WriteProblem(w, r, fmt.Errorf("panic: %v", cause))
	return false
}

func (o *observer) logRequest(ctx context.Context, visit *api.Visit, status int, took time.Duration) {
	level := slog.LevelDebug
	if p := visit.Problem; p != nil && p.Status >= http.StatusInternalServerError && p.Code != client.CodePortUnreachable && ctx.Err() == nil {
		level = slog.LevelWarn
	} else if p != nil && p.Code == client.CodePolicyDenied {
		level = slog.LevelInfo
	}
	if !o.log.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{slog.String("route", visit.Route), slog.Int("status", status), slog.Float64("ms", float64(took.Microseconds())/1000)}
	if caller := visit.Caller; caller.TokenID != "" {
		attrs = append(attrs, slog.String("token", caller.TokenID), slog.String("tenant", caller.Tenant), slog.String("subject", caller.Subject))
	}
	if seen := visit.Execution.Load(); seen != nil && seen.Status != "" {
		attrs = append(attrs, slog.String("execution", seen.Execution), slog.String("sandbox", seen.Asked.Sandbox), slog.String("outcome", string(seen.Status)))
	}
	if visit.Problem != nil {
		attrs = append(attrs, slog.String("code", visit.Problem.Code), slog.Any("error", visit.Cause))
	}
	o.log.LogAttrs(ctx, level, "request", attrs...)
}
