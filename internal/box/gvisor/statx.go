package gvisor

import (
	"bytes"
	"debug/elf"
	"encoding/binary"

	"github.com/sealbox-dev/sealbox/internal/box/rootfs"
)

const statxLibraryPath = "/.sealbox/lib/statx.so"

// mendStatx makes ls and stat work. Since coreutils 9.1 they pass statx the flag
// AT_NO_AUTOMOUNT, which gVisor refused until 2023. Nothing outside a process
// can change a call's arguments, so the box preloads a statx that drops it.
func mendStatx(plan *rootfs.Plan) {
	plan.AddFile(statxLibraryPath, statxLibrary())
	plan.AddFile("/etc/ld.so.preload", []byte(statxLibraryPath+"\n"))
}

// statxLibrary returns an amd64 shared object, written out here so that building
// sealbox needs no C compiler. It is this function:
//
//	int statx(int at, const char *path, int flags, unsigned mask, void *out) {
//		return syscall(SYS_statx, at, path, flags & ~AT_NO_AUTOMOUNT, mask, out);
//	}
func statxLibrary() []byte {
	const names = "\x00syscall\x00statx\x00"
	// The offsets of its parts, each of which is also its address.
	const (
		segments   = 64
		dynamic    = segments + 3*56
		symbols    = dynamic + 9*16
		relocation = symbols + 3*24
		slot       = relocation + 24 // takes the address of syscall
		hash       = slot + 8
		code       = hash + 6*4
		strings    = code + 32
		size       = strings + uint64(len(names))
	)
	function := elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC)
	var file bytes.Buffer
	for _, part := range []any{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_DYN), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT),
			Phoff: segments, Ehsize: 64, Phentsize: 56, Phnum: 3,
		},
		[]elf.Prog64{
			{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W | elf.PF_X), Filesz: size, Memsz: size, Align: 4096},
			{Type: uint32(elf.PT_DYNAMIC), Flags: uint32(elf.PF_R | elf.PF_W), Off: dynamic, Vaddr: dynamic, Filesz: 9 * 16, Memsz: 9 * 16, Align: 8},
			{Type: uint32(elf.PT_GNU_STACK), Flags: uint32(elf.PF_R | elf.PF_W)},
		},
		[9]elf.Dyn64{
			{Tag: int64(elf.DT_HASH), Val: hash},
			{Tag: int64(elf.DT_SYMTAB), Val: symbols}, {Tag: int64(elf.DT_SYMENT), Val: 24},
			{Tag: int64(elf.DT_STRTAB), Val: strings}, {Tag: int64(elf.DT_STRSZ), Val: uint64(len(names))},
			{Tag: int64(elf.DT_RELA), Val: relocation}, {Tag: int64(elf.DT_RELASZ), Val: 24}, {Tag: int64(elf.DT_RELAENT), Val: 24},
		},
		[]elf.Sym64{
			{},
			{Name: 1, Info: elf.ST_INFO(elf.STB_WEAK, elf.STT_FUNC)}, // a program without libc still starts
			{Name: 9, Info: function, Shndx: 1, Value: code, Size: 32},
		},
		elf.Rela64{Off: slot, Info: elf.R_INFO(1, uint32(elf.R_X86_64_GLOB_DAT))},
		uint64(0),
		[]uint32{1, 3, 2, 0, 0, 0}, // one bucket, which holds statx
		[]byte{
			0x4d, 0x89, 0xc1, // mov r9, r8
			0x49, 0x89, 0xc8, // mov r8, rcx
			0x89, 0xd1, // mov ecx, edx
			0x81, 0xe1, 0xff, 0xf7, 0xff, 0xff, // and ecx, ~AT_NO_AUTOMOUNT
			0x48, 0x89, 0xf2, // mov rdx, rsi
			0x89, 0xfe, // mov esi, edi
			0xbf, 0x4c, 0x01, 0x00, 0x00, // mov edi, SYS_statx
			0x90, 0x90, // nop
			0xff, 0x25, // jmp [rip+...]
		},
		int32(slot - strings),
		[]byte(names),
	} {
		_ = binary.Write(&file, binary.LittleEndian, part)
	}
	return file.Bytes()
}
