//go:build linux

package main

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// crowd keeps 10,000 sandboxes that have used pandas on a server with 2 GiB, and asks each for its variables.
func (b *bench) crowd() error {
	const sandboxes, callers = 10_000, 4
	wrap, remove, err := testkit.Capped(2 << 30)
	if err != nil {
		return err
	}
	defer remove()
	small := *b
	small.wrap = wrap
	return small.withServer(func(s *server) error {
		ids, taken := make([]string, sandboxes), make(sample, sandboxes)
		each := func(work func(i int) error) error {
			var group errgroup.Group
			group.SetLimit(callers)
			for i := range ids {
				group.Go(func() error { return work(i) })
			}
			return group.Wait()
		}
		err := cmp.Or(s.settle(), each(func(i int) (err error) {
			ids[i], err = s.notebook(job{code: fmt.Sprintf("import pandas as pd\ndf = pd.DataFrame({'a': range(100)}) + %d", i)})
			return err
		}))
		began := time.Now()
		err = cmp.Or(err, each(func(i int) error {
			one, err := s.call(ids[i], job{code: "print(df.a.sum())", stdout: fmt.Sprintln(4950 + 100*i)}).times(1)()
			copy(taken[i:], one)
			return err
		}))
		if err == nil {
			rate := fmt.Sprintf("%s, %.0f a second", taken, sandboxes/time.Since(began).Seconds())
			row("calls to each of 10,000 `memory` sandboxes that have used pandas, in 2 GiB, by 4 callers", rate, "", "each had its variables")
		}
		return err
	}, "--tenant-sandboxes", fmt.Sprint(sandboxes))
}
