package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

// tracing exports a span for each request, over OTLP.
type tracing struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
}

// newTracing returns nil unless a collector is named, by the setting or by
// OpenTelemetry's own variables.
func newTracing(ctx context.Context, endpoint string, log *slog.Logger) (*tracing, error) {
	var options []otlptracehttp.Option
	if endpoint != "" {
		if u, err := url.Parse(endpoint); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
			return nil, fmt.Errorf("otlp-endpoint must be a URL such as http://127.0.0.1:4318, not %q", endpoint)
		}
		options = append(options, otlptracehttp.WithEndpointURL(strings.TrimRight(endpoint, "/")+"/v1/traces"))
	} else if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		return nil, nil
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("tracing failed", "error", err) }))
	exporter, err := otlptracehttp.New(ctx, options...)
	if err != nil {
		return nil, fmt.Errorf("setting up tracing: %w", err)
	}
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "sealbox")), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("setting up tracing: %w", err)
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service))
	return &tracing{provider, provider.Tracer("sealbox")}, nil
}

func (t *tracing) begin(ctx context.Context, r *http.Request) context.Context {
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(r.Header))
	ctx, _ = t.tracer.Start(ctx, "request", trace.WithSpanKind(trace.SpanKindServer))
	return ctx
}

func (t *tracing) end(ctx context.Context, visit *api.Visit, status int) {
	span := trace.SpanFromContext(ctx)
	span.SetName(visit.Route)
	span.SetAttributes(attribute.Int("http.response.status_code", status), attribute.String("sealbox.tenant", visit.Caller.Tenant))
	if method, route, ok := strings.Cut(visit.Route, " "); ok {
		span.SetAttributes(attribute.String("http.request.method", method), attribute.String("http.route", route))
	}
	if problem := visit.Problem; problem != nil {
		span.SetAttributes(attribute.String("error.type", problem.Code))
		if problem.Status >= http.StatusInternalServerError {
			span.SetStatus(codes.Error, problem.Code)
		}
	}
	span.End()
}

// call adds a span for a call, with one for each step that it reached.
func (t *tracing) call(ctx context.Context, seen *engine.Observation) {
	ctx, span := t.tracer.Start(ctx, "execution", trace.WithTimestamp(seen.Arrived), trace.WithAttributes(
		attribute.String("sealbox.execution", seen.Execution),
		attribute.String("sealbox.sandbox", seen.Asked.Sandbox),
		attribute.String("sealbox.state", string(seen.Asked.State)),
		attribute.String("sealbox.outcome", cmp.Or(string(seen.Status), seen.Code)),
	))
	times := []time.Time{seen.Arrived, seen.Admitted, seen.Started, seen.Ended, seen.Answered}
	for i, name := range []string{"queue", "prepare", "run", "record"} {
		if times[i+1].IsZero() {
			break
		}
		_, step := t.tracer.Start(ctx, name, trace.WithTimestamp(times[i]))
		step.End(trace.WithTimestamp(times[i+1]))
	}
	span.End(trace.WithTimestamp(seen.Answered))
}

// close sends the last spans. A collector that is down does not fail the server's exit.
func (t *tracing) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), lastReplies)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
	return nil
}
