package mcpstdio

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/mcp"
)

// sessions are a client's. A desktop client starts one server for all of its conversations.
type sessions struct {
	service mcp.Service
	options mcp.Options
	root    *os.Root // of the shared folder, or nil

	mu  sync.Mutex
	all []*session // the first is for the tools that name no sandbox
}

func openSessions(service mcp.Service, options mcp.Options) (_ *sessions, err error) {
	s := &sessions{service: service, options: options}
	if options.Workspace != "" {
		if s.root, err = os.OpenRoot(options.Workspace); err != nil {
			return nil, fmt.Errorf("the workspace cannot be used: %w", err)
		}
	}
	s.add()
	return s, nil
}

func (s *sessions) add() *session {
	added := &session{
		service: s.service, wanted: client.SandboxRequest{State: s.options.State, Environment: s.options.Environment},
		turn: make(chan struct{}, 1), stopRenewal: func() {},
	}
	if s.root != nil {
		added.folder = &folder{root: s.root}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, added)
	return added
}

func (s *sessions) Find(id string) mcp.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, session := range s.all {
		if id == "" || session.owns(id) {
			return session
		}
	}
	return nil
}

func (s *sessions) RunInNew(ctx context.Context, req client.Request) (mcp.Outcome, error) {
	added := s.add()
	call, err := added.Run(ctx, req)
	if err != nil { // no reply will name it
		added.close()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.all = slices.DeleteFunc(s.all, func(other *session) bool { return other == added })
	}
	return call, err
}

func (s *sessions) close() {
	s.mu.Lock()
	all := slices.Clone(s.all)
	s.mu.Unlock()
	var closing sync.WaitGroup
	for _, session := range all {
		closing.Go(session.close)
	}
	if closing.Wait(); s.root != nil {
		s.root.Close()
	}
}
