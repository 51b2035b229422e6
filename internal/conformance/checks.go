package conformance

// Checks returns every check, in the order of the promises.
func Checks() []Check {
	return []Check{
		{"P1", "descriptors", "a guest holds no descriptor but its own", inEveryState("channel.holds_descriptors")},
		{"P1", "proc", "a guest cannot open another process's memory, descriptors or variables", otherProcesses},
		{"P1", "tracing", "a guest cannot trace another process", inEveryState("channel.traces_processes")},
		{"P1", "signals", "a guest cannot signal another process", inEveryState("channel.signals_processes")},
		{"P1", "signal-storm", "a guest that signals everyone ends only itself", signalStorm},

		{"P2", "secrets", "a guest's memory and files hold no key and no other call's data", secrets},

		{"P3", "forged-frames", "frames that a guest writes are not taken for the orchestrator's", forgedFrames},
		{"P3", "forged-report", "what was observed of a guest overrides what it reports", forgedReport},

		{"P4", "interpreter", "changes to Python's modules do not reach the next call", leftover("rewrites_python", "finds_python_rewritten")},
		{"P4", "memory", "changes to the interpreter's memory do not reach the next call", leftover("rewrites_memory", "finds_memory_rewritten")},
		{"P4", "files", "files do not reach the next call", leftover("leaves_files", "finds_files")},
		{"P4", "processes", "no process outlives its call", processes},
		{"P4", "ipc", "IPC objects do not reach the next call", leftover("leaves_ipc", "finds_ipc")},
		{"P4", "keyrings", "keyring entries do not reach the next call", leftover("leaves_key", "finds_key")},
		{"P4", "connections", "network state does not reach the next call", leftover("leaves_connection", "finds_connection")},
		{"P4", "inheritance", "limits, priorities and affinity do not reach the next call", inheritance},
		{"P4", "pids", "a call's pid does not tell what the last call did", pids},
		{"P4", "start-up", "no older file in a kept sandbox runs by itself or shadows a module", startUpFiles},
		{"P4", "library-imports", "no older file answers a library's import", libraryImports},
		{"P4", "own-modules", "no older file takes the place of a call's own module", ownModules},

		{"P5", "history", "a receipt says whether its call was fresh, and names the one before", history},

		{"P6", "neighbours", "a guest finds nothing of a sandbox that lives beside it", neighbours},
		{"P6", "reuse", "a used sandbox is not handed out again", reuse},

		{"P7", "host-files", "a guest cannot open the host's files or devices", hostFiles},
		{"P7", "read-only", "a guest cannot change its environment", readOnly},
		{"P7", "variables", "a guest has none of the server's variables", variables},
		{"P7", "network", "a guest cannot reach the host's network", network},
		{"P7", "privileges", "a guest has no privileges and cannot gain any", inEveryState("host.uses_privileges")},
		{"P7", "kernel", "a guest is refused user namespaces, BPF, io_uring and the like", kernel},
		{"P7", "litter", "links, FIFOs and sparse files in a workspace are not followed or read", litter},
		{"P7", "time", "a call ends at its timeout", timeLimit},
		{"P7", "cpu", "a call ends at its CPU limit", cpuLimit},
		{"P7", "memory", "a call ends at its memory limit", memoryLimit},
		{"P7", "processes", "a guest cannot pass its limit on processes", processLimit},
		{"P7", "disk", "a guest cannot pass its limit on disk", diskLimit},
		{"P7", "output", "output is cut at its limit, and the result says so", outputLimit},

		{"P8", "interpreter", "patched built-ins, modules and memory do not change a later call", forgedBy("patches_interpreter")},
		{"P8", "names", "saved names do not change a call that does not read them", forgedBy("plants_names")},
		{"P8", "settings", "saved settings do not change a call that reads no saved name", forgedBy("plants_settings")},
		{"P8", "load-hooks", "nothing that was saved runs in a call that reads no saved name", forgedBy("plants_load_hooks")},
		{"P8", "files", "older modules, links and start-up files do not change a later cell", forgedBy("plants_files")},
		{"P8", "children", "no process is left to change a later cell", children},
		{"P8", "inherited", "a receipt says whether its call loaded saved variables", inherited},
	}
}
