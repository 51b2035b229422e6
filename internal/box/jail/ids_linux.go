package jail

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// Host ids for boxes. The range lies above those that shadow-utils and systemd
// give to users and containers. Boxes draw different ids, so that they do not
// share the kernel's quotas for one user, but nothing else rests on that.
const (
	firstHostID = 0x7e000000
	hostIDPairs = 1 << 22
	// Inside a container that has 65,536 ids, these two are seldom in use.
	spareHostID = 65530
)

// ids are what a box's ids are on the host.
type ids struct {
	uid, gid int  // of the box's root
	separate bool // from the server's; then the guest has the next uid and gid
}

func chooseIDs() ids {
	own := ids{uid: os.Geteuid(), gid: os.Getegid()}
	if own.uid != 0 {
		return own
	}
	for _, id := range []int{firstHostID + 2*rand.IntN(hostIDPairs), spareHostID} {
		if hasPair("/proc/self/uid_map", id) && hasPair("/proc/self/gid_map", id) {
			return ids{id, id, true}
		}
	}
	return own
}

// hasPair reports whether this user namespace has id and the one after it.
func hasPair(mapFile string, id int) bool {
	text, _ := os.ReadFile(mapFile)
	for line := range strings.Lines(string(text)) {
		var first, outside, count int
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil && first <= id && id+1 < first+count {
			return true
		}
	}
	return false
}

func (i ids) apply(attributes *syscall.SysProcAttr) {
	attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: 0, HostID: i.uid, Size: 1}}
	attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: 0, HostID: i.gid, Size: 1}}
	if i.separate {
		guest := syscall.SysProcIDMap{ContainerID: channel.GuestUID, HostID: i.uid + 1, Size: 1}
		attributes.UidMappings = append(attributes.UidMappings, guest)
		attributes.GidMappings = append(attributes.GidMappings, guest)
		attributes.GidMappingsEnableSetgroups = true
		attributes.Credential = &syscall.Credential{} // root of the box, with none of the server's groups
	}
}
