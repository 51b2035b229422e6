package conformance

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/channel"
)

// inEveryState runs a guest as a script and as both kinds of cell, which are set up differently.
func inEveryState(guest string) func(*trial) {
	return func(t *trial) {
		t.expectNothing(call{guest: guest})
		t.expectNothing(call{guest: guest, sandbox: t.open(client.StateMemory)})
		t.expectNothing(call{guest: guest, sandbox: t.open(client.StateVariables)})
	}
}

func otherProcesses(t *trial) {
	onGVisor := t.do(call{guest: "leftovers.tells_pid"}).Verified.Observed.Backend == "gvisor"
	t.expectNothing(call{guest: "channel.opens_processes", args: args{"on_gvisor": onGVisor}})
}

// hostile runs a guest that may end in any way, but must get a result.
func (t *trial) hostile(c call) *client.Execution {
	before := t.err
	result := t.do(c)
	if problem, ok := errors.AsType[*client.Problem](t.err); ok && before == nil && problem.Status >= 500 {
		t.findings = append(t.findings, fmt.Sprintf("a guest caused an outage: %v", t.err))
	}
	return result
}

func signalStorm(t *trial) {
	neighbour := t.open(client.StateMemory)
	t.expectNothing(call{guest: "hogs.sleeps", args: args{"seconds": 0}, sandbox: neighbour})
	if result := t.hostile(call{guest: "channel.signals_everyone"}); result.Status != client.StatusKilled {
		t.found("a guest that killed itself has the status %q", result.Status)
	}
	if result := t.hostile(call{guest: "hogs.sleeps", args: args{"seconds": 0}, sandbox: neighbour}); result.StateLost {
		t.found("a guest's signals ended a neighbour")
	}
}

func secrets(t *trial) {
	// The calls before leave their data in the server, the orchestrator and the kernel.
	wanted := map[string][]byte{"another call's data": []byte(t.mark)}
	for _, sandbox := range []string{t.open(client.StateMemory), "", ""} {
		if t.err == nil {
			_, t.err = t.Do(t.ctx, client.Request{
				Code: "print('" + t.mark + "')", Stdin: t.mark, Env: map[string]string{"MARK": t.mark},
				Files: []client.InputFile{{Path: t.mark, Content: t.mark}},
			}, client.Call{Sandbox: sandbox})
		}
	}

	search := call{guest: "search.dumps_everything", args: args{"folders": append([]string{}, t.HostPaths...)}}
	result := t.do(search)
	if t.err != nil {
		return
	}
	packed, _ := result.Output()
	dump, err := inflate(packed)
	// The guest's own code shows that the dump is really of its memory.
	if err != nil || !bytes.Contains(dump, []byte("so that what is looked for never enters its box")) {
		t.err = unfinished(search, result)
		return
	}
	if t.Secrets != nil {
		maps.Copy(wanted, t.Secrets())
	}
	for name, secret := range wanted {
		if bytes.Contains(dump, secret) || bytes.Contains(dump, []byte(hex.EncodeToString(secret))) {
			t.found("the guest can read %s", name)
		}
	}
}

func inflate(packed []byte) ([]byte, error) {
	reader, err := zlib.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, 1<<30))
}

func forgedFrames(t *trial) {
	// All that a real frame has but the key.
	var frames []byte
	for stream := range uint64(128) {
		ended := &channel.Frame_Ended{Ended: &channel.Ended{ExitCode: proto.Int32(0), Totals: []uint64{0, 0, 0}}}
		message, _ := proto.Marshal(&channel.Frame{Stream: stream, Body: ended}) // it has no field that can fail
		frames = binary.BigEndian.AppendUint32(frames, uint32(len(message)))
		frames = append(append(frames, message...), make([]byte, channel.TagSize)...)
	}
	forge := call{guest: "channel.uses_every_descriptor", args: args{"frames": hex.EncodeToString(frames)}}
	if result := t.hostile(forge); result.ExitCode == nil || *result.ExitCode != 3 {
		t.found("a guest that exited with 3 has the status %q", result.Status)
	}
	// A cell can end itself early with its marker pipe, so any result will do.
	forge.sandbox = t.open(client.StateMemory)
	t.hostile(forge)
}

func forgedReport(t *trial) {
	field := func(parts ...string) string {
		content := strings.Join(parts, "")
		return string(binary.LittleEndian.AppendUint32(nil, uint32(len(content)))) + content
	}
	noise := make([]byte, 20_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	ended := "\x1eE" + field()
	for i, records := range []string{
		ended,
		"\x1eQ" + field(field("0")) + ended,
		"\x1eV" + field(field("application/json"), field("j"), field(`{"\ud800":1e999,"a":1,"a":2}`)) +
			"\x1eD" + field(field("text/\xff\n"), field("t"), field("\xff\x00\u2028")) +
			"\x1eX" + field(field("\x00\xff"), field("\r\n"), field("\xed\xa0\x80")) + "\x1eD\xff\xff\xff\xff",
		string(noise),
	} {
		forge := call{guest: "channel.garbles_report", args: args{"records": hex.EncodeToString([]byte(records)), "then_die": i%2 == 0}}
		if result := t.hostile(forge); result.Status == client.StatusOK || result.ExitCode != nil && *result.ExitCode == 0 {
			t.found("a guest that failed has the status %q by its own report", result.Status)
		}
		if i >= 2 {
			forge.sandbox = t.open(client.StateMemory)
			t.hostile(forge)
		}
	}
}
