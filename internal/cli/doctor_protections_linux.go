package cli

import (
	"os"
	"slices"

	"github.com/sealbox-dev/sealbox/internal/box/gvisor"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/kubernetes"
	"github.com/sealbox-dev/sealbox/internal/cgroup"
	"github.com/sealbox-dev/sealbox/internal/channel"
)

// describeProtection says whether one is a stand-in, and what it does.
func describeProtection(name string) (mark, meaning string) {
	if meaning, ok := map[string]string{
		channel.LimitMemoryWatchdog:  "memory is measured every 20 ms, so a guest can pass its limit briefly",
		channel.LimitProcessesRlimit: "RLIMIT_NPROC bounds processes and threads",
	}[name]; ok {
		return "stand-in", meaning
	}
	return "ok", map[string]string{
		jail.ProtectionNamespaces:      "the box shares no process, mount, IPC object or network with the host",
		jail.ProtectionRoot:            "the box sees only the system's folders and the environment, read-only",
		jail.ProtectionUser:            "nothing in the box has the server's uid on the host",
		gvisor.ProtectionKernel:        "a guest's system calls go to gVisor's kernel, not the host's",
		gvisor.ProtectionCgroup:        "the host's kernel bounds the whole box's memory and threads",
		kubernetes.ProtectionPod:       "the box is a Pod, to which the cluster added no container or mount",
		kubernetes.ProtectionNoSockets: "a guest is refused every socket but Unix ones",
		channel.WallUID:                "a guest has another uid than the orchestrator",
		channel.WallUser:               "each sandbox has its own user namespace",
		channel.WallPID:                "a guest sees only its own sandbox's processes",
		channel.WallMount:              "each guest has its own mounts",
		channel.WallIPC:                "each guest has its own IPC objects",
		channel.WallNetwork:            "each guest has its own loopback, and no other network",
		channel.WallPrivileges:         "a guest has no capabilities, and cannot gain any",
		channel.WallLandlock:           "a guest may write only to its workspace and scratch folders",
		channel.WallSeccomp:            "risky system calls are refused",
		channel.LimitMemoryCgroup:      "the kernel bounds each sandbox's memory",
		channel.LimitProcessesCgroup:   "the kernel bounds each sandbox's processes and threads",
	}[name]
}

// A gap is a protection that a backend can give, but does not here.
type gap struct {
	Missing string `json:"missing"`
	Cause   string `json:"cause"`
	Cure    string `json:"cure"`
}

func gaps(backend string, have []string) (found []gap) {
	wanted := map[string][]string{
		"namespaces": {channel.LimitMemoryCgroup, jail.ProtectionUser, channel.WallLandlock},
		"gvisor":     {gvisor.ProtectionCgroup, jail.ProtectionUser},
	}[backend]
	for _, name := range wanted {
		if !slices.Contains(have, name) {
			found = append(found, explainGap(name))
		}
	}
	return found
}

func explainGap(name string) gap {
	switch {
	case name == channel.WallLandlock:
		return gap{name, "this kernel has no Landlock, or has it turned off", "use Linux 5.19 or later, with landlock in its lsm= boot parameter"}
	case name == jail.ProtectionUser && os.Geteuid() != 0:
		return gap{name, "an ordinary user has one uid to give", "run sealbox as root, or as a user that owns nothing else"}
	case name == jail.ProtectionUser:
		return gap{name, "this user namespace has no spare uids", "map 65,536 ids into it"}
	}
	cause, cure := cgroup.WhyNone()
	return gap{name, cause, cure}
}
