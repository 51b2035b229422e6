package channel

//go:generate protoc --go_out=. --go_opt=paths=source_relative channel.proto

// The walls that a box can put between a guest and all else in the box. A
// backend lists those that it offers in Setup; Ready lists those that held.
const (
	WallUID        = "guest_uid"         // a uid other than the orchestrator's
	WallUser       = "user_namespace"    // needs WallMount
	WallPID        = "pid_namespace"     // without it a box holds one sandbox at a time
	WallMount      = "mount_namespace"   // likewise; brings a fresh /proc, /tmp, /dev/shm and home
	WallIPC        = "ipc_namespace"     // System V and POSIX message objects
	WallNetwork    = "network_namespace" // loopback alone
	WallPrivileges = "no_privileges"     // no capabilities, and no way to gain any
	WallLandlock   = "landlock"          // the one wall that may be missing without stopping the box
	WallSeccomp    = "seccomp"

	// Ready adds one of each pair, by whether the box was handed a cgroup.
	LimitMemoryCgroup    = "memory_cgroup"
	LimitMemoryWatchdog  = "memory_watchdog"
	LimitProcessesCgroup = "processes_cgroup"
	LimitProcessesRlimit = "processes_rlimit"
)

// The places that a guest can write. A backend's root has each as an empty
// folder. Without WallMount the orchestrator renews them between sandboxes: by
// mounting over them where it may, and by emptying them where it may not.
const (
	WorkspaceDir = "/workspace"
	HomeDir      = "/home/sandbox"
	TempDir      = "/tmp"
	SharedDir    = "/dev/shm"
)

// UserDir is a link to the workspace. In a sandbox with Spec.user_home it is the
// workspace itself, and the home of a guest who is named user. For that a backend's
// root has UserCovers, whose home, passwd and group are mounted over the usual ones.
// Its homes then shows the usual /home, which may hold the environment. With WallMount
// such a sandbox also has a boot id of its own.
const (
	UserDir    = "/home/user"
	UserCovers = "/.sealbox/user"
)

// KeepDir is an empty folder of a backend's root, where the orchestrator
// mounts kept workspaces. Only a box with WallMount needs it.
const KeepDir = "/run/sealbox"

// GuestUID is the uid and gid that a guest sees as its own.
const GuestUID = 1000

// ResolverAddress is the name server of every root. It answers in a sandbox with Spec.network.
const ResolverAddress = "127.0.0.53"

// TrustedFile lists the certificates that a guest trusts. Every root has it.
const TrustedFile = "/etc/ssl/certs/ca-certificates.crt"
