package cli

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sealbox-dev/sealbox/internal/duration"
)

// choice is a flag's word from a fixed list. It may be given in any case.
type choice string

func choiceVar(flags *pflag.FlagSet, to *string, name, value, usage string) {
	*to = strings.ToLower(value)
	flags.Var((*choice)(to), name, usage)
}

func (c *choice) Type() string   { return "string" }
func (c *choice) String() string { return string(*c) }

func (c *choice) Set(text string) error {
	*c = choice(strings.ToLower(text))
	return nil
}

// period is a flag's duration, which may count days and weeks.
type period time.Duration

func periodVar(flags *pflag.FlagSet, to *time.Duration, name string, value time.Duration, usage string) {
	*to = value
	flags.Var((*period)(to), name, usage)
}

func (p *period) Type() string { return "duration" }

func (p *period) String() string {
	if *p == 0 {
		return "0" // which the help does not show as a default
	}
	return time.Duration(*p).String()
}

func (p *period) Set(text string) error {
	d, err := duration.Parse(text)
	*p = period(d)
	return err
}

// seconds is a flag's duration. A bare number counts seconds.
type seconds float64

func (s *seconds) Type() string   { return "duration" }
func (s *seconds) String() string { return strconv.FormatFloat(float64(*s), 'g', -1, 64) }

func (s *seconds) Set(text string) error {
	d, err := duration.Parse(text)
	if err != nil {
		d, err = duration.Parse(text + "s")
	}
	if err != nil || d <= 0 {
		return errors.New("want a positive duration, such as 30s or 5m")
	}
	*s = seconds(d.Seconds())
	return nil
}

// size is a flag's count of bytes. K, M and G are powers of 1024 however they
// are spelt, as in docker run.
type size int64

func (s *size) Type() string   { return "size" }
func (s *size) String() string { return strconv.FormatInt(int64(*s), 10) }

func (s *size) Set(text string) error {
	number := strings.TrimRight(strings.ToLower(text), "kmgtib ")
	unit := strings.TrimSpace(strings.ToLower(text)[len(number):])
	n, err := strconv.ParseFloat(number, 64)
	for power, prefix := range []string{"b", "k", "m", "g", "t"} {
		bytes := math.Ldexp(n, 10*power)
		if err == nil && bytes >= 1 && bytes < 1<<50 && slices.Contains([]string{prefix, prefix + "b", prefix + "i", prefix + "ib"}, unit) {
			*s = size(bytes)
			return nil
		}
	}
	return errors.New("want a positive size with its unit, such as 512MiB or 2GiB")
}
