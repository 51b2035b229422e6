package policy

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/sealbox-dev/sealbox/receipt"
)

// settleTime is how long after a change a file is read again for every call:
// a second change within the file system's clock tick leaves the same mtime.
const settleTime = 2 * time.Second

// Source is a policy file that is followed as it changes. A version that
// cannot be read or parsed is logged and refused, and the last good one stays
// in force. A nil *Source stands for no policy, and allows everything.
type Source struct {
	path string
	log  *slog.Logger

	mu      sync.Mutex
	policy  *Policy
	seen    os.FileInfo // of the version last read, once it has settled
	tried   string      // that version's digest
	problem error
}

// Open loads a policy file. With an empty path it returns nil, and with a nil
// log it logs nothing.
func Open(path string, log *slog.Logger) (*Source, error) {
	if path == "" {
		return nil, nil
	}
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	policy, err := Load(path)
	if err != nil {
		return nil, err
	}
	return &Source{path: path, log: log, policy: policy, tried: policy.digest}, nil
}

// Judge applies the file's current version.
func (s *Source) Judge(ctx context.Context, in Input) Decision {
	if s == nil {
		return Decision{Allowed: true}
	}
	decision := s.current().Judge(ctx, in)
	if decision.Failed {
		s.log.Warn("a policy rule failed, so the call is refused", "rule", decision.Rule, "error", decision.Cause)
	}
	return decision
}

func (s *Source) current() *Policy {
	info, err := os.Stat(s.path)
	s.mu.Lock()
	defer s.mu.Unlock()
	// A pipe, as from the shell's <(...), can be read only once.
	if err == nil && (unchanged(s.seen, info) || !info.Mode().IsRegular()) {
		return s.policy
	}
	s.seen = nil
	content, readErr := readFile(s.path)
	if readErr != nil {
		s.tried = ""
		s.refuse(readErr)
		return s.policy
	}
	if err == nil && time.Since(info.ModTime()).Abs() > settleTime {
		s.seen = info
	}
	if sum := receipt.Digest(content); sum != s.tried {
		s.tried = sum
		s.adopt(content)
	}
	return s.policy
}

func (s *Source) adopt(content []byte) {
	policy, err := Parse(s.path, content)
	if err != nil {
		s.refuse(err)
		return
	}
	s.policy, s.problem = policy, nil
	s.log.Info("policy reloaded", "sha256", policy.digest)
}

func (s *Source) refuse(err error) {
	if s.problem == nil || s.problem.Error() != err.Error() {
		s.log.Error("the changed policy is refused; the last good one stays in force", "error", err, "sha256", s.policy.digest)
	}
	s.problem = err
}

func unchanged(before, now os.FileInfo) bool {
	return before != nil && os.SameFile(before, now) && before.Size() == now.Size() && before.ModTime().Equal(now.ModTime())
}
