package cli

import (
	"fmt"
	"math"
	"time"

	"github.com/spf13/pflag"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/limits"
)

// limitFlags reads a flag for each limit, by the limit's name.
type limitFlags map[string]func() float64

// add defines a limit's flag. An unset one reads as zero, so usual is only for the help.
// With bareSeconds, a time needs no unit.
func (f limitFlags) add(flags *pflag.FlagSet, l limits.Limit, name, usage string, usual float64, bareSeconds bool) {
	var shown any
	switch {
	case l.Unit == limits.Count:
		count := flags.Int(name, 0, usage)
		shown, f[l.Name] = int(usual), func() float64 { return float64(*count) }
	case l.Unit != limits.Seconds:
		var bytes size
		flags.Var(&bytes, name, usage)
		shown, f[l.Name] = formatSize(int64(usual)*int64(l.Unit)), func() float64 { return math.Ceil(float64(bytes) / float64(l.Unit)) }
	case bareSeconds:
		var given seconds
		flags.Var(&given, name, usage)
		shown, f[l.Name] = time.Duration(usual)*time.Second, func() float64 { return float64(given) }
	default:
		var given time.Duration
		periodVar(flags, &given, name, 0, usage)
		shown, f[l.Name] = time.Duration(usual)*time.Second, func() float64 { return given.Seconds() }
	}
	if usual == 0 {
		shown = "unbounded"
	}
	flags.Lookup(name).Usage += fmt.Sprintf(" (default %v)", shown)
}

func (f limitFlags) limits() (given client.Limits) {
	for name, value := range f {
		given.Set(name, value())
	}
	return given
}
