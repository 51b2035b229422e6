package seccomp

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// numbers reads an architecture's calls from x/sys, whose tables come from the kernel's headers.
func numbers(t *testing.T, arch string) map[string]uint32 {
	t.Helper()
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix").Output()
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(strings.TrimSpace(string(dir)) + "/zsysnum_linux_" + arch + ".go")
	if err != nil {
		t.Fatal(err)
	}
	table := map[string]uint32{}
	for line := range strings.Lines(string(source)) {
		var name string
		var number uint32
		if _, err := fmt.Sscanf(strings.TrimSpace(line), "SYS_%s = %d", &name, &number); err == nil {
			table[strings.ToLower(name)] = number
		}
	}
	return table
}

var audit = map[string]uint32{"amd64": 0xc000003e, "arm64": 0xc00000b7}

// judge runs a program as the kernel would, and returns the errno, or 0 for a call that may go on.
func judge(t *testing.T, program []byte, arch, number uint32, arguments ...uint64) uint32 {
	t.Helper()
	order := binary.LittleEndian
	data := make([]byte, 64)
	order.PutUint32(data, number)
	order.PutUint32(data[4:], arch)
	for i, argument := range arguments {
		order.PutUint64(data[16+8*i:], argument)
	}
	var a uint32
	for at := 0; ; at += 8 {
		code, k := order.Uint16(program[at:]), order.Uint32(program[at+4:])
		switch holds, isJump := map[uint16]bool{0x15: a == k, 0x35: a >= k, 0x45: a&k != 0}[code]; {
		case holds:
			at += 8 * int(program[at+2])
		case isJump:
			at += 8 * int(program[at+3])
		case code == 0x20:
			a = order.Uint32(data[k:])
		case code == 0x06 && k == 0x7fff0000:
			return 0
		case code == 0x06 && k>>16 == 5 && k&0xffff != 0:
			return k & 0xffff
		default:
			t.Fatalf("instruction %#x with %#x", code, k)
		}
	}
}

func TestExactlyTheNamedCallsAreRefused(t *testing.T) {
	const (
		refused = `setns ptrace process_vm_readv process_vm_writev kcmp pidfd_getfd process_madvise migrate_pages add_key request_key keyctl
			bpf perf_event_open userfaultfd modify_ldt fanotify_init mount umount2 pivot_root open_tree move_mount fsopen fsconfig fsmount
			fspick mount_setattr open_tree_attr open_by_handle_at syslog`
		absent = "clone3 io_uring_setup io_uring_enter io_uring_register memfd_secret"
		ipc    = ` shmget shmat shmctl shmdt semget semop semctl semtimedop msgget msgsnd msgrcv msgctl
			mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr`
	)
	for arch, id := range audit {
		table := numbers(t, arch)
		if len(table) < 300 {
			t.Fatalf("%s has %d calls", arch, len(table))
		}
		for noIPC, absent := range map[bool]string{false: absent, true: absent + ipc} {
			want := map[string]uint32{"socket": eafnosupport, "socketpair": eafnosupport, "ioprio_set": eperm} // for arguments of 0
			for errno, names := range map[uint32]string{eperm: refused, enosys: absent} {
				for name := range strings.FieldsSeq(names) {
					want[name] = errno
				}
			}
			program := Guest(Options{Arch: arch, NoIPC: noIPC})
			for name, number := range table {
				if number > lastKnown {
					want[name] = enosys
				}
				if got := judge(t, program, id, number); got != want[name] {
					t.Errorf("%s %s (NoIPC %v): errno %d, want %d", arch, name, noIPC, got, want[name])
				}
			}
		}
	}
}

func TestArgumentsDecideSomeCalls(t *testing.T) {
	type arguments = []uint64
	const high = 1 << 32 // which the kernel drops from an int
	for arch, id := range audit {
		table, program := numbers(t, arch), Guest(Options{Arch: arch})
		for _, c := range []struct {
			name      string
			arguments arguments
			errno     uint32
		}{
			{"clone", arguments{0x01200011}, 0}, // fork
			{"clone", arguments{0x003d0f00}, 0}, // a thread
			{"clone", arguments{0x10000011}, eperm},
			{"clone", arguments{0x40000011}, eperm},
			{"unshare", arguments{0x400}, 0}, // CLONE_FILES
			{"unshare", arguments{0x10000000}, eperm},
			{"unshare", arguments{0x80}, eperm},
			{"prlimit64", arguments{0, 7, 8}, 0},
			{"prlimit64", arguments{1, 7, 0, 8}, 0},
			{"prlimit64", arguments{1, 7, 8}, eperm},
			{"prlimit64", arguments{high + 1, 7, high}, eperm},
			{"sched_setparam", arguments{1}, eperm},
			{"sched_setscheduler", arguments{1}, eperm},
			{"sched_setaffinity", arguments{1}, eperm},
			{"sched_setaffinity", arguments{2}, 0},
			{"sched_setattr", arguments{1}, eperm},
			{"move_pages", arguments{1}, eperm},
			{"setpriority", arguments{0, 2}, 0},
			{"setpriority", arguments{1, 0}, 0},
			{"setpriority", arguments{0, 1}, eperm},
			{"setpriority", arguments{2, 0}, eperm},
			{"ioprio_set", arguments{1, 0}, 0},
			{"ioprio_set", arguments{3, 0}, eperm},
			{"ioctl", arguments{0, 0x5401}, 0}, // TCGETS
			{"ioctl", arguments{0, 0x5412}, eperm},
			{"ioctl", arguments{0, high + 0x5412}, eperm},
			{"ioctl", arguments{0, 0x5423}, eperm},
			{"ioctl", arguments{0, 0x541c}, eperm},
			{"socket", arguments{1, 1, 0}, 0},
			{"socket", arguments{2, 1, 0}, 0},
			{"socket", arguments{2, 1, 6}, 0},
			{"socket", arguments{10, 2, 17}, 0},
			{"socket", arguments{10, 2, 58}, 0},
			{"socket", arguments{2, 1, 132}, 93}, // SCTP
			{"socket", arguments{16, 3, 0}, 0},
			{"socket", arguments{16, 3, 12}, 93},          // netfilter
			{"socket", arguments{40, 1, 0}, eafnosupport}, // vsock
			{"socketpair", arguments{1, 1, 0}, 0},
			{"socketpair", arguments{30, 1, 0}, eafnosupport}, // TIPC
		} {
			number, ok := table[c.name]
			if got := judge(t, program, id, number, c.arguments...); !ok || got != c.errno {
				t.Errorf("%s %s%#x: errno %d, want %d", arch, c.name, c.arguments, got, c.errno)
			}
		}
		closed := Guest(Options{Arch: arch, NoInternet: true})
		if judge(t, closed, id, table["socket"], 2, 1) != eafnosupport || judge(t, closed, id, table["socket"], 1, 1) != 0 {
			t.Errorf("%s: NoInternet does not leave just Unix sockets", arch)
		}
	}
}

func TestOtherABIsAndUnknownCallsAreAbsent(t *testing.T) {
	const i386, arm, x32 = 0x40000003, 0x40000028, 0x40000000
	for arch, id := range audit {
		program := Guest(Options{Arch: arch})
		for _, call := range [][2]uint32{{i386, 1}, {arm, 1}, {id, x32 + 1}, {id, lastKnown + 1}, {id, 1<<32 - 1}} {
			if got := judge(t, program, call[0], call[1]); got != enosys {
				t.Errorf("%s %#x: errno %d", arch, call, got)
			}
		}
	}
}
