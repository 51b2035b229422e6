//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sealbox-dev/sealbox/client"
)

// tools times a round trip where the tool sees it: from one call's arrival to the next's.
func (s *server) tools() error {
	const calls = 400
	sandbox, err := s.notebook(printSum)
	if err != nil {
		return err
	}
	trips := func() (taken sample, err error) {
		arrivals := make(chan time.Time, calls+1)
		echo := client.Function{Tool: client.Tool{Name: "echo"}, Call: func(_ context.Context, arguments json.RawMessage) (any, error) {
			arrivals <- time.Now()
			return arguments, nil
		}}
		request := client.Request{Code: fmt.Sprintf("for n in range(%d): assert echo(n=n) == {'n': n}", calls+1)}
		run, err := s.Do(s.ctx, request, client.Call{Sandbox: sandbox, Tools: client.Functions{echo}})
		if err != nil {
			return nil, err
		}
		if run.Status != client.StatusOK {
			return nil, fmt.Errorf("the calls of the tool ended as %s", run.Status)
		}
		for last := <-arrivals; len(arrivals) > 0; {
			next := <-arrivals
			taken, last = append(taken, next.Sub(last)), next
		}
		return taken, nil
	}
	cell := s.call(sandbox, printSum)
	twoCells := task(func() error {
		if err := cell(); err != nil {
			return err
		}
		return cell()
	})
	return versus("a tool's round trip", trips, "two cells", twoCells.times(calls/2))
}
