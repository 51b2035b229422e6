package walls

import (
	"testing"

	"github.com/sealbox-dev/sealbox/client"
)

// ways has a function for each way to hold shared pages. Each returns them mapped, and leaves the pages held once that is closed.
const ways = `
import ctypes, mmap, os, time

def in_file(fd, size):
    os.ftruncate(fd, size)
    return mmap.mmap(fd, size)

def system_v(size):
    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.c_void_p
    return (ctypes.c_char * size).from_address(libc.shmat(libc.shmget(0, size, 0o600), None, 0))

def hold(way, mib):
    if way == "System V":
        pages = system_v(mib << 20)
    elif way == "memfd":
        pages = in_file(os.memfd_create("held"), mib << 20)
    else:
        pages = in_file(os.open(way, os.O_TMPFILE | os.O_RDWR), mib << 20)
    pages[::4096] = b"x" * (mib << 8)
    return pages

def unmap(pages):
    pages.close() if isinstance(pages, mmap.mmap) else ctypes.CDLL(None).shmdt(pages)
`

// An ordinary user has no cgroup on v1, so there this tests the watchdog.
func TestSharedPagesCountAsMemoryOnce(t *testing.T) {
	s := setup{backend: "namespaces"}
	run := func(t *testing.T, code string) *client.Result {
		return mustDecode[*client.Result](t, s.command(t, "run", "--json", "--timeout", "2m", "--memory", "128MiB", "-c", ways+code))
	}
	for _, way := range []string{"memfd", "/tmp", "/dev/shm", "/home/sandbox", "System V"} {
		t.Run(way, func(t *testing.T) {
			hog := "for _ in range(32): unmap(hold('" + way + "', 8))\ntime.sleep(5)"
			wantResult(t, run(t, hog), client.StatusOutOfMemory, "memory_mib")
			// Two processes have the same pages open and mapped.
			sharer := "pages = hold('" + way + "', 80)\nos.fork()\npages[::4096]\ntime.sleep(0.2)"
			wantResult(t, run(t, sharer), client.StatusOK, "")
		})
	}
	t.Run("a shared mapping adds to them", func(t *testing.T) {
		code := "unmap(hold('memfd', 80))\npages = mmap.mmap(-1, 80 << 20)\npages[::4096] = b'x' * (80 << 8)\ntime.sleep(5)"
		wantResult(t, run(t, code), client.StatusOutOfMemory, "memory_mib")
	})
	t.Run("the workspace does not", func(t *testing.T) {
		code := "for _ in range(32): unmap(hold('/workspace', 8)); time.sleep(0.02)"
		wantResult(t, run(t, code), client.StatusOK, "")
	})
}
