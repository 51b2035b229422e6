//go:build !linux

package machine

import (
	"errors"
	"math"
)

// Only a server has anything to share out, and that runs on Linux.

func Memory() int64          { return math.MaxInt64 }
func FreeMemory(int64) int64 { return math.MaxInt64 }

func Disk(string) (used, free int64, err error) { return 0, 0, errors.ErrUnsupported }
