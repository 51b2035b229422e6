package seccomp

import (
	"cmp"
	"encoding/binary"
	"runtime"
	"slices"
)

// An instruction is classic BPF. A jump skips yes or no instructions.
type instruction struct {
	code    uint16
	yes, no uint8
	value   uint32
}

const (
	loadWord    = 0x20
	jumpEqual   = 0x15
	jumpAtLeast = 0x35
	jumpSet     = 0x45
	finish      = 0x06

	// Offsets in struct seccomp_data.
	numberOffset, archOffset, argumentsOffset = 0, 4, 16

	auditAMD64, auditARM64 = 0xc000003e, 0xc00000b7
)

// load takes an argument's low half, which is all that the kernel reads of an int.
func load(argument uint32) instruction {
	return instruction{code: loadWord, value: argumentsOffset + 8*argument}
}

func loadHigh(argument uint32) instruction {
	return instruction{code: loadWord, value: argumentsOffset + 8*argument + 4}
}

func allow() instruction            { return instruction{code: finish, value: 0x7fff0000} }
func fail(errno uint32) instruction { return instruction{code: finish, value: 0x00050000 | errno} }

// Guest returns the filter as struct sock_filter records. On an architecture
// other than amd64 and arm64 it refuses every call.
func Guest(options Options) []byte {
	arm := cmp.Or(options.Arch, runtime.GOARCH) == "arm64"
	arch := uint32(auditAMD64)
	if arm {
		arch = auditARM64
	}
	// Another ABI has other numbers. So has x32, whose calls lie past lastKnown.
	program := []instruction{
		{code: loadWord, value: archOffset}, {jumpEqual, 1, 0, arch}, fail(enosys),
		{code: loadWord, value: numberOffset},
	}
	program = append(program, search(spans(rules(options), arm))...)

	var encoded []byte
	for _, i := range program {
		encoded = binary.LittleEndian.AppendUint16(encoded, i.code)
		encoded = binary.LittleEndian.AppendUint32(append(encoded, i.yes, i.no), i.value)
	}
	return encoded
}

// A span gives one verdict to all calls from first up to the next span.
type span struct {
	first   uint32
	verdict []instruction
}

func spans(list []rule, arm bool) []span {
	var verdicts [lastKnown + 2][]instruction
	allowed := []instruction{allow()}
	for number := range verdicts {
		verdicts[number] = allowed
	}
	// A newer call is absent until someone has judged it.
	verdicts[lastKnown+1] = []instruction{fail(enosys)}
	for _, r := range list {
		first := r.amd64
		if arm {
			first = r.arm64
		}
		for i := uint32(0); first != none && i <= r.more; i++ {
			verdicts[first+i] = r.verdict
		}
	}
	var all []span
	for number, verdict := range verdicts {
		if number == 0 || !slices.Equal(verdict, verdicts[number-1]) {
			all = append(all, span{uint32(number), verdict})
		}
	}
	return all
}

// search is a binary search. The kernel runs a filter for every call number as
// it loads it, and gVisor runs it on every call, so short paths matter.
func search(all []span) []instruction {
	if len(all) == 1 {
		return all[0].verdict
	}
	middle := len(all) / 2
	below := search(all[:middle])
	if len(below) > 255 {
		panic("seccomp: the rules have outgrown a jump")
	}
	return slices.Concat([]instruction{{jumpAtLeast, uint8(len(below)), 0, all[middle].first}}, below, search(all[middle:]))
}
