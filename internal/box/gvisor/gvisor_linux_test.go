package gvisor

import (
	"slices"
	"testing"
)

func TestFlagsAreThoseThatTheReleaseOffers(t *testing.T) {
	const common = "  -root string\n    \tx\n  -network value\n    \tx\n  -ignore-cgroups\n    \tx\n"
	for usage, want := range map[string][]string{
		common + "  -platform string\n    \tptrace (default), kvm\n  -systrap-x\n    \tsystrap\n": {
			"--root=" + stateDir, "--platform=ptrace", "--network=none", "--ignore-cgroups=true",
		},
		common + "  -platform string\n    \tsystrap (default), ptrace, kvm\n  -directfs\n    \tx\n": {
			"--root=" + stateDir, "--platform=systrap", "--network=none", "--ignore-cgroups=true", "--directfs=false",
		},
	} {
		if got := (&Backend{offered: parseFlags(usage)}).flags(); !slices.Equal(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
