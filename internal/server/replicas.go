package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/replica"
)

// A replica stays listed for long enough that one which has gone silent is missed, not forgotten.
const (
	enlistEvery = time.Minute
	enlistedFor = 10 * time.Minute
)

func (s *Server) joinReplicas(ctx context.Context) (err error) {
	c := &s.config
	if (c.ReplicaListen == "") != (c.ReplicaKey == "") {
		return errors.New("replicas need both replica-listen and replica-key")
	}
	if c.ReplicaListen == "" {
		return nil
	}
	if s.node, err = replica.Listen(c.ReplicaListen, c.ReplicaKey, c.Log); err != nil {
		return err
	}
	c.Engine.Replica, c.Engine.Route, c.Engine.Ask = s.node.Name(), s.node.Route, s.askReplicas
	s.atClose(func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastReplies)
		defer cancel()
		s.node.Shutdown(ctx)
		return nil
	})
	return nil
}

// enlist keeps this replica in the store's list while it runs.
func (s *Server) enlist(ctx context.Context) error {
	if s.node == nil {
		return nil
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	listUntil := func(until time.Time) {
		if err := s.Store.Enlist(ctx, s.node.Name(), until); err != nil {
			s.config.Log.Warn("the list of replicas could not be updated", "error", err)
		}
	}
	listUntil(time.Now().Add(enlistedFor))
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for ticks := time.Tick(enlistEvery); ; {
			select {
			case now := <-ticks:
				listUntil(now.Add(enlistedFor))
			case <-ctx.Done():
				listUntil(time.Time{})
				return
			}
		}
	})
	s.atClose(func() error { stop(); renewing.Wait(); return nil })
	return nil
}

func (s *Server) askReplicas(ctx context.Context, question engine.Question) (answers []engine.Findings, unreached []string, err error) {
	names, err := s.Store.Replicas(ctx)
	answers, unreached = replica.Ask[engine.Findings](ctx, s.node, names, question)
	return answers, unreached, err
}
