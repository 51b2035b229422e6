package channel

// Bounds that both ends of the channel hold each other to.
const (
	MaxChunk  = 256 << 10 // payload bytes in one message
	MaxFrame  = 1 << 20   // a whole message
	MaxCall   = 256 << 20 // a call's code, stdin and variables together
	MaxReport = 64 << 20  // kept of a call's value, displays and error
	MaxBundle = 16 << 20  // the runner, as source or compiled

	MaxListeners  = 250  // of one sandbox; one message can pass only so many descriptors
	MaxQuery      = 1232 // bytes of a Lookup
	MaxBoxStreams = 2048 // that a box has opened, and that await an answer
)

// The orchestrator's descriptors for the channel.
const (
	OutFD = 5
	InFD  = 6
	// HandoverFD is a socket for passing sockets out, if Setup says so.
	HandoverFD = 8
)
