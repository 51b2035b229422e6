package replica

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/internal/kube"
)

// A holder is one run of one replica. Its text is kept in the store.
type holder struct {
	run         string // random
	address     string
	pod, podUID string // empty outside Kubernetes
}

const holderFormat = "replica1"

func (h holder) String() string {
	return strings.Join([]string{holderFormat, h.run, h.address, h.pod, h.podUID}, " ")
}

// parseHolder fails for nobody, and for a server that ran on its own.
func parseHolder(text string) (holder, bool) {
	parts := strings.Split(text, " ")
	if len(parts) != 5 || parts[0] != holderFormat {
		return holder{}, false
	}
	return holder{parts[1], parts[2], parts[3], parts[4]}, true
}

const (
	pingTimeout = time.Second
	askTimeout  = 5 * time.Second
	aliveFor    = time.Second
	goneFor     = time.Minute
)

// peers finds out which holders are gone.
type peers struct {
	transport http.RoundTripper
	pods      *kube.Pods // nil outside Kubernetes
	log       *slog.Logger

	mu    sync.Mutex
	known map[string]*finding
}

// A finding is shared by the requests that want it while it is made, and for a time after.
type finding struct {
	made chan struct{}
	gone bool
}

// gone is false when in doubt, as a takeover loses a sandbox's variables.
func (p *peers) gone(ctx context.Context, h holder) bool {
	p.mu.Lock()
	f := p.known[h.run]
	if f == nil {
		f = &finding{made: make(chan struct{})}
		p.known[h.run] = f
		go p.find(h, f)
	}
	p.mu.Unlock()
	select {
	case <-f.made:
		return f.gone
	case <-ctx.Done():
		return false
	}
}

func (p *peers) find(h holder, f *finding) {
	f.gone = p.ask(h)
	close(f.made)
	keep := aliveFor
	if f.gone {
		keep = goneFor
		p.log.Info("a replica is gone; its sandboxes are taken over as they are used", "address", h.address, "pod", h.pod)
	}
	time.AfterFunc(keep, func() { p.forget(h) })
}

func (p *peers) forget(h holder) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.known, h.run)
}

func (p *peers) ask(h holder) (gone bool) {
	status, err := p.ping(h)
	if err == nil {
		return status == http.StatusMisdirectedRequest // a later run has its address
	}
	return errors.Is(err, syscall.ECONNREFUSED) || p.podIsGone(h)
}

func (p *peers) ping(h holder) (status int, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+h.address, nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set(headerHolder, h.String())
	request.Header.Set(headerPing, "1")
	response, err := p.transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	response.Body.Close()
	return response.StatusCode, nil
}

func (p *peers) podIsGone(h holder) bool {
	if p.pods == nil || h.pod == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	pod, err := p.pods.Get(ctx, h.pod)
	if errors.Is(err, kube.ErrNotFound) {
		return true
	}
	if err != nil {
		p.log.Warn("cannot ask Kubernetes about a silent replica", "pod", h.pod, "error", err)
		return false
	}
	// A Pod on a lost node stays listed, past the time by which it was to end.
	overdue := pod.DeletionTimestamp != nil && time.Now().After(pod.DeletionTimestamp.Time)
	return string(pod.UID) != h.podUID || kube.Finished(pod) || overdue
}
