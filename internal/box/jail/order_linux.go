package jail

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/box/rootfs"
	"github.com/sealbox-dev/sealbox/internal/channel"
)

// A stage's descriptors. Those up to lastHeldFD are taken from the start, so
// that the Go runtime leaves the orchestrator's numbers free.
const (
	orderFD    = 3
	statusFD   = 4 // takes statusReady, or what went wrong
	binaryFD   = 7 // the program itself, if it had to be copied
	lastHeldFD = channel.HandoverFD

	statusReady = "ready"
)

// An order is all that the server tells a stage.
type order struct {
	Plan       *rootfs.Plan
	Trees      map[int]int       // descriptors, by index in Plan.Mounts
	Cgroups    map[string]string // folders, by hierarchy
	Namespaces map[string]string // the server's, which the stage must not share
	Hold       bool              // wait for a byte on stdin, which comes once the stage is in its cgroup
	Handover   bool
	Note       []byte
}

// encode returns a file with a line of JSON, and then the bytes of Plan.Files.
func (o *order) encode() (*os.File, error) {
	fd, err := unix.MemfdCreate("order", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "order")
	err = json.NewEncoder(file).Encode(o)
	for _, planned := range o.Plan.Files {
		if err == nil {
			_, err = file.Write(planned.Content)
		}
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func readOrder() (*order, error) {
	var status unix.Stat_t
	if err := unix.Fstat(orderFD, &status); err != nil {
		return nil, err
	}
	data := make([]byte, status.Size)
	if n, err := unix.Pread(orderFD, data, 0); err != nil || n != len(data) {
		return nil, errors.Join(io.ErrUnexpectedEOF, err)
	}
	line, contents, _ := bytes.Cut(data, []byte("\n"))
	o := new(order)
	if err := json.Unmarshal(line, o); err != nil {
		return nil, err
	}
	for i, file := range o.Plan.Files {
		o.Plan.Files[i].Content, contents = contents[:file.Size], contents[file.Size:]
	}
	return o, nil
}

func ownNamespaces() (map[string]string, error) {
	namespaces := map[string]string{}
	for _, kind := range []string{"user", "pid", "mnt", "ipc", "net", "uts"} {
		id, err := os.Readlink("/proc/self/ns/" + kind)
		if err != nil {
			return nil, err
		}
		namespaces[kind] = id
	}
	return namespaces, nil
}
