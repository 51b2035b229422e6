package limits

import (
	"cmp"
	"fmt"

	"github.com/sealbox-dev/sealbox/client"
)

// Server holds an operator's limits.
type Server struct {
	Defaults client.Limits // of a call or a sandbox that names none
	Max      client.Limits // the most that one may name
}

// Complete fills in what the operator left out. A stated default raises the
// built-in maximum, and a stated maximum lowers the built-in default.
func (s *Server) Complete() error {
	if err := Check(s.Defaults, s.Max, "the maximum"); err != nil {
		return fmt.Errorf("the default limits: %w", err)
	}
	if err := Check(s.Max, client.Limits{}, ""); err != nil {
		return fmt.Errorf("the maximum limits: %w", err)
	}
	s.Max = Fill(s.Max, each(func(l Limit) float64 {
		if l.Max == 0 {
			return 0
		}
		return max(l.Max, s.Defaults.Get(l.Name))
	}))
	s.Defaults = Fill(s.Defaults, Clamp(Defaults(), s.Max))
	return nil
}

// ForCall returns the limits in force for a call. A one-shot's sandbox has none.
func (s Server) ForCall(asked, sandbox client.Limits) (client.Limits, error) {
	err := cmp.Or(Check(asked, sandbox, "the sandbox's limit"), Check(asked, s.Max, "the server's limit"))
	// A sandbox may be older than the server's settings.
	return Clamp(Fill(Fill(Fill(asked, sandbox), s.Defaults), s.Max), s.Max), err
}

// ForSandbox returns the limits that a sandbox is made with.
func (s Server) ForSandbox(asked client.Limits) client.Limits {
	return Fill(asked, each(func(l Limit) float64 {
		if l.Fixed {
			return s.Defaults.Get(l.Name)
		}
		return 0
	}))
}
