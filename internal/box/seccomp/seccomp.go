// Package seccomp builds the system-call filter of a guest.
//
// The filter lists what is refused. A refusal is an errno, which Python raises
// as an exception. Calls that need a capability in the host's user namespace
// (reboot, swapon, loading modules and so on) fail without a rule.
package seccomp

// Options add refusals for boxes that lack a namespace.
type Options struct {
	NoInternet bool // only Unix sockets: for a guest without a network namespace
	NoIPC      bool // no System V objects or POSIX queues: for one without an IPC namespace
	// Arch is the GOARCH of the box, if it differs from this program's.
	Arch string
}

// Linux's numbers, which are the same on amd64 and arm64.
const (
	eperm        = 1
	enosys       = 38
	eafnosupport = 97

	newNamespaces = 0x7e020080 // every CLONE_NEW* flag
	newTime       = 0x80       // in clone, this bit belongs to the exit signal

	afUnix, afInet, afInet6, afNetlink = 1, 2, 10, 16
	tcp, udp, icmp, icmp6              = 6, 17, 1, 58
	netlinkRoute                       = 0

	tiocsti, tiocsetd, tioclinux = 0x5412, 0x5423, 0x541c
	prioProcess, ioprioProcess   = 0, 1

	// lastKnown is the newest call that these rules were written against.
	lastKnown = 469
)

// A rule decides one system call, or a run of neighbours.
type rule struct {
	amd64, arm64 uint32 // its number; none if that architecture lacks it
	more         uint32 // how many of the following numbers it covers too
	verdict      []instruction
}

const none = ^uint32(0)

func rules(options Options) []rule {
	refuse, absent := []instruction{fail(eperm)}, []instruction{fail(enosys)}
	// Init may have the guest's uid, and serves later guests.
	sparesInit := refuseIf(0, 1)

	list := []rule{
		// A new user namespace would give back capabilities, and with them much of the kernel.
		{56, 220, 0, refuseFlags(0, newNamespaces&^newTime)}, // clone
		{272, 97, 0, refuseFlags(0, newNamespaces)},          // unshare
		{308, 268, 0, refuse},                                // setns
		// clone3 keeps its flags where a filter cannot look. On ENOSYS libc uses clone.
		{435, 435, 0, absent},

		// These read or steer another process.
		{101, 117, 0, refuse}, // ptrace
		{310, 270, 1, refuse}, // process_vm_readv, process_vm_writev
		{312, 272, 0, refuse}, // kcmp
		{438, 438, 0, refuse}, // pidfd_getfd
		{440, 440, 0, refuse}, // process_madvise

		// These would change init, and so the guests after this one.
		{302, 261, 0, refuseLimitOnInit()},   // prlimit64
		{142, 118, 0, sparesInit},            // sched_setparam
		{144, 119, 0, sparesInit},            // sched_setscheduler
		{203, 122, 0, sparesInit},            // sched_setaffinity
		{314, 274, 0, sparesInit},            // sched_setattr
		{141, 140, 0, onlyOwn(prioProcess)},  // setpriority
		{251, 30, 0, onlyOwn(ioprioProcess)}, // ioprio_set
		{256, 238, 0, refuse},                // migrate_pages
		{279, 239, 0, sparesInit},            // move_pages

		// Keyrings belong to a user, not to a sandbox, and outlive it.
		{248, 217, 2, refuse}, // add_key, request_key, keyctl

		// Large parts of the kernel with a record of holes, which Python does not need.
		{321, 280, 0, refuse},  // bpf
		{298, 241, 0, refuse},  // perf_event_open
		{323, 282, 0, refuse},  // userfaultfd
		{425, 425, 2, absent},  // io_uring, whose operations also pass no filter
		{154, none, 0, refuse}, // modify_ldt
		{300, 262, 0, refuse},  // fanotify_init
		{447, 447, 0, absent},  // memfd_secret

		// The guest's view of the files is fixed. It has no capability for these either.
		{165, 39, 1, refuse},  // mount, umount2
		{155, 41, 0, refuse},  // pivot_root
		{428, 428, 5, refuse}, // open_tree, move_mount, fsopen, fsconfig, fsmount, fspick
		{442, 442, 0, refuse}, // mount_setattr
		{467, 467, 0, refuse}, // open_tree_attr
		{304, 265, 0, refuse}, // open_by_handle_at

		// The host's log is open to all unless dmesg_restrict is set.
		{103, 116, 0, refuse}, // syslog
		// Typing into a terminal, and line disciplines, which load modules.
		{16, 29, 0, refuseIf(1, tiocsti, tiocsetd, tioclinux)}, // ioctl

		// Other families and protocols load modules, and vsock ignores network namespaces.
		{41, 198, 0, sockets(options)},                   // socket
		{53, 199, 0, sockets(Options{NoInternet: true})}, // socketpair
	}
	if options.NoIPC {
		// These objects would outlive the guest, in sight of others.
		list = append(list,
			rule{29, 194, 2, absent},  // shmget, shmat, shmctl
			rule{64, 186, 7, absent},  // shmdt on amd64; semaphores and message queues
			rule{220, 197, 0, absent}, // semtimedop on amd64, shmdt on arm64
			rule{240, 180, 5, absent}, // mq_open and its kin
		)
	}
	return list
}

func refuseFlags(argument, flags uint32) []instruction {
	return []instruction{load(argument), {jumpSet, 0, 1, flags}, fail(eperm), allow()}
}

func refuseIf(argument uint32, values ...uint32) []instruction {
	program := []instruction{load(argument)}
	for i, value := range values {
		program = append(program, instruction{jumpEqual, uint8(len(values) - i), 0, value})
	}
	return append(program, allow(), fail(eperm))
}

// refuseLimitOnInit lets a guest read init's limits, but not set them.
func refuseLimitOnInit() []instruction {
	return []instruction{
		load(0), {jumpEqual, 0, 4, 1},
		load(2), {jumpEqual, 0, 3, 0},
		loadHigh(2), {jumpEqual, 0, 1, 0},
		allow(), fail(eperm),
	}
}

// onlyOwn allows a call on one process other than init, or on the caller's own
// process group, whose selector is the next number. A whole user includes init.
func onlyOwn(process uint32) []instruction {
	return []instruction{
		load(0), {jumpEqual, 1, 0, process}, {jumpEqual, 0, 3, process + 1},
		load(1), {jumpEqual, 1, 0, 1},
		allow(), fail(eperm),
	}
}

func sockets(options Options) []instruction {
	if options.NoInternet {
		return []instruction{load(0), {jumpEqual, 0, 1, afUnix}, allow(), fail(eafnosupport)}
	}
	const eprotonosupport = 93
	return []instruction{
		load(0),
		{jumpEqual, 12, 0, afUnix},
		{jumpEqual, 5, 0, afInet},
		{jumpEqual, 4, 0, afInet6},
		{jumpEqual, 1, 0, afNetlink},
		fail(eafnosupport),
		// libc lists the interfaces through netlink.
		load(2), {jumpEqual, 6, 7, netlinkRoute},
		load(2),
		{jumpEqual, 4, 0, 0},
		{jumpEqual, 3, 0, tcp},
		{jumpEqual, 2, 0, udp},
		{jumpEqual, 1, 0, icmp},
		{jumpEqual, 0, 1, icmp6},
		allow(), fail(eprotonosupport),
	}
}
