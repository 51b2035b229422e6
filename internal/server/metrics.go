package server

import (
	"cmp"
	"net/http"
	"net/http/pprof"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

// metrics are labelled only with sealbox's own words. They name no owner, and
// no caller can add a series.
type metrics struct {
	registry         *prometheus.Registry
	inFlight, memory prometheus.Gauge

	requests, executions             *prometheus.CounterVec
	requestSeconds, executionSeconds *prometheus.HistogramVec
	queueSeconds                     prometheus.Histogram
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	times := func(name, help string) prometheus.HistogramOpts {
		return prometheus.HistogramOpts{Name: name, Help: help, Buckets: []float64{.001, .0025, .005, .01, .025, .1, .25, 1, 5, 30, 300}}
	}
	return &metrics{
		registry: registry,
		inFlight: add.NewGauge(prometheus.GaugeOpts{Name: "sealbox_http_requests_in_flight", Help: "Requests being answered."}),
		memory:   add.NewGauge(prometheus.GaugeOpts{Name: "sealbox_request_memory_bytes", Help: "Memory that requests and their replies hold."}),
		requests: add.NewCounterVec(prometheus.CounterOpts{Name: "sealbox_http_requests_total", Help: "Requests answered."}, []string{"route", "status"}),
		executions: add.NewCounterVec(
			prometheus.CounterOpts{Name: "sealbox_executions_total", Help: "Calls, by their result's status or their problem's code."}, []string{"state", "outcome"}),
		requestSeconds:   add.NewHistogramVec(times("sealbox_http_request_seconds", "Time to answer a request."), []string{"route"}),
		executionSeconds: add.NewHistogramVec(times("sealbox_execution_seconds", "Time from a call's admission to its answer."), []string{"state"}),
		queueSeconds:     add.NewHistogram(times("sealbox_queue_seconds", "Time from a call's arrival to its admission.")),
	}
}

// watch adds what an engine holds.
func (m *metrics) watch(e *engine.Engine) {
	add := promauto.With(m.registry)
	gauge := func(name, help string, pick func(engine.Stats) int) {
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(pick(e.Stats())) })
	}
	counter := func(name, help string, pick func(engine.Stats) int64) {
		add.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(pick(e.Stats())) })
	}
	gauge("sealbox_executions_running", "Calls that are running.", func(s engine.Stats) int { return s.Running })
	gauge("sealbox_executions_queued", "Calls that are waiting.", func(s engine.Stats) int { return s.Queued })
	gauge("sealbox_sandboxes", "Kept sandboxes that this server has loaded.", func(s engine.Stats) int { return s.Sandboxes })
	gauge("sealbox_boxes", "Boxes, warm ones included.", func(s engine.Stats) int { return s.Boxes })
	gauge("sealbox_boxes_warm", "Unused boxes that are kept ready.", func(s engine.Stats) int { return s.WarmBoxes })
	counter("sealbox_sandboxes_evicted_total", "Idle sandboxes asked to give up their memory.", func(s engine.Stats) int64 { return s.Evicted })
	counter("sealbox_sandboxes_killed_total", "Sandboxes killed because memory was short.", func(s engine.Stats) int64 { return s.Killed })
	counter("sealbox_boxes_started_total", "Boxes started.", func(s engine.Stats) int64 { return s.BoxesStarted })
	counter("sealbox_boxes_lost_total", "Boxes that died or did not start.", func(s engine.Stats) int64 { return s.BoxesLost })
}

func (m *metrics) request(route string, status int, took time.Duration) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	m.requestSeconds.WithLabelValues(route).Observe(took.Seconds())
}

func (m *metrics) execution(seen *engine.Observation) {
	state := cmp.Or(string(seen.Asked.State), "unknown")
	m.executions.WithLabelValues(state, cmp.Or(string(seen.Status), seen.Code)).Inc()
	if !seen.Admitted.IsZero() {
		m.queueSeconds.Observe(seen.Admitted.Sub(seen.Arrived).Seconds())
		m.executionSeconds.WithLabelValues(state).Observe(seen.Answered.Sub(seen.Admitted).Seconds())
	}
}

func (m *metrics) route() api.Route {
	handler := promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 8})
	return api.Route{Method: http.MethodGet, Pattern: "/metrics", Handler: handler.ServeHTTP}
}

// profiles are Go's, for the operator's own port.
func profiles() []api.Route {
	return []api.Route{
		{Method: http.MethodGet, Pattern: "/debug/pprof/{name...}", Handler: pprof.Index},
		{Method: http.MethodGet, Pattern: "/debug/pprof/profile", Handler: pprof.Profile},
		{Method: http.MethodGet, Pattern: "/debug/pprof/trace", Handler: pprof.Trace},
	}
}
