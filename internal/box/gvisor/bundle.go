package gvisor

import (
	"encoding/json"

	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/box/rootfs"
)

// The jail's root is an OCI bundle. A guest sees only boxRoot.
const (
	boxRoot   = "/root"
	runscDir  = "/runsc"
	stateDir  = jail.Root + "/state"
	binaryDir = "/.sealbox/bin"  // in the box
	entryName = "sealbox-gvisor" // the binary's name there, which chooses its role
)

// bundleConfig returns config.json. The capabilities are the orchestrator's,
// and count only inside gVisor.
func bundleConfig(openFiles uint64) ([]byte, error) {
	type object = map[string]any
	capabilities := []string{
		"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_KILL", "CAP_SETGID", "CAP_SETUID",
		"CAP_SETPCAP", "CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE", "CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
	}
	return json.Marshal(object{
		"ociVersion": "1.0.2",
		"hostname":   rootfs.Hostname,
		"root":       object{"path": jail.Root + boxRoot, "readonly": true},
		"process": object{
			"args":         []string{entryName},
			"env":          []string{"PATH=" + binaryDir},
			"cwd":          "/",
			"user":         object{"uid": 0, "gid": 0},
			"capabilities": object{"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
			"rlimits":      []object{{"type": "RLIMIT_NOFILE", "soft": 1024, "hard": openFiles}},
		},
		"mounts": []object{{"destination": "/proc", "type": "proc", "source": "proc"}},
	})
}
