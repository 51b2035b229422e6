//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// rounds is how often the two sides take turns, so that both meet the same noise.
const rounds = 5

// A task does a piece of work once.
type task func() error

// A sampler times a round of its work.
type sampler func() (sample, error)

type sample []time.Duration

// times returns a sampler that does the task n times, back to back.
func (t task) times(n int) sampler {
	return func() (sample, error) {
		taken := make(sample, n)
		for i := range taken {
			start := time.Now()
			if err := t(); err != nil {
				return nil, err
			}
			taken[i] = time.Since(start)
		}
		return taken, nil
	}
}

// alternate gives each sampler a round to warm up, and then the rounds that count.
func alternate(samplers ...sampler) ([]sample, error) {
	samples := make([]sample, len(samplers))
	for round := range rounds + 1 {
		for i, next := range samplers {
			taken, err := next()
			if err != nil {
				return nil, err
			}
			if round > 0 {
				samples[i] = append(samples[i], taken...)
			}
		}
	}
	return samples, nil
}

// versus prints a row that compares sealbox with a peer.
func versus(work string, ours sampler, peer string, theirs sampler) error {
	samples, err := alternate(ours, theirs)
	if err != nil {
		return err
	}
	ratio := fmt.Sprintf("%.1fx faster", samples[1].over(samples[0]))
	if slower := samples[0].over(samples[1]); slower > 1 {
		ratio = fmt.Sprintf("%.1fx as long", slower)
	}
	row(work, samples[0].String(), peer+": "+samples[1].String(), ratio)
	return nil
}

// during returns how often so many callers did the task in about a second, and how long that took.
func (t task) during(callers int) (count int64, took time.Duration, err error) {
	var done atomic.Int64
	var group sync.WaitGroup
	failures := make([]error, callers)
	start := time.Now()
	for i := range callers {
		group.Go(func() {
			for failures[i] == nil && time.Since(start) < time.Second {
				failures[i] = t()
				done.Add(1)
			}
		})
	}
	group.Wait()
	return done.Load(), time.Since(start), errors.Join(failures...)
}

func (s sample) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(s))[len(s)*p/100]
}

func (s sample) over(other sample) float64 {
	return float64(s.percentile(50)) / float64(other.percentile(50))
}

func (s sample) String() string {
	return fmt.Sprintf("%s / %s ms", milliseconds(s.percentile(50)), milliseconds(s.percentile(99)))
}

func milliseconds(d time.Duration) string {
	if d >= 100*time.Millisecond {
		return fmt.Sprint(d.Milliseconds())
	}
	return fmt.Sprintf("%.3g", d.Seconds()*1000)
}
