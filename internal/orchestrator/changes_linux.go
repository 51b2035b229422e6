package orchestrator

import (
	"hash/maphash"
	"io"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// clockTick is longer than a step of the clock that stamps files.
const clockTick = 20 * time.Millisecond

// seed is unknown to guests, so they cannot make two contents sum alike.
var seed = maphash.MakeSeed()

// stamp is what tells that an entry has changed, in most cases without reading it.
type stamp struct {
	folder     bool
	executable bool
	inode      uint64
	size       int64
	changed    unix.Timespec
	// A write through a shared mapping moves only the time of access.
	accessed unix.Timespec
	// A recent file can be written again without its times moving.
	recent bool
	sum    uint64
}

func newStamp(stat *unix.Stat_t, sum uint64) *stamp {
	s := &stamp{executable: stat.Mode&0o100 != 0, inode: stat.Ino, size: stat.Size, changed: stat.Ctim, accessed: stat.Atim, sum: sum}
	s.recent = s.isRecent()
	return s
}

func (s *stamp) isRecent() bool {
	return time.Since(time.Unix(0, max(s.changed.Nano(), s.accessed.Nano()))).Abs() < clockTick
}

func (s *stamp) surelyEquals(last *stamp) bool {
	return last != nil && !last.recent && s.inode == last.inode && s.size == last.size &&
		s.changed == last.changed && s.accessed == last.accessed
}

// settle is called while no guest code runs, when files can only grow older.
func (w *workspace) settle() {
	for _, s := range w.known {
		s.recent = s.recent && s.isRecent()
	}
}

// listing is what a walk of the workspace found.
type listing struct {
	paths   []string // a folder before what it holds
	stamps  map[string]*stamp
	visited int
	room    int64 // of apparent size, which sparse files and hard links multiply
	partial bool  // the walk stopped early
	skipped bool  // it left out entries that it saw
}

// sendChanges tells the server what a call did to the workspace.
func (w *workspace) sendChanges(r *request, ended *channel.Ended, limit uint64) {
	found := &listing{stamps: make(map[string]*stamp, len(w.known)), room: int64(limit)}
	found.walk(w.dir, ".", w.known)

	var removed []string
	for name, last := range w.known {
		if now := found.stamps[name]; now == nil && !found.partial || now != nil && now.folder != last.folder {
			removed = append(removed, name)
		}
	}
	slices.Sort(removed)
	for _, name := range slices.Backward(removed) {
		sendEntry(r, &channel.File{Path: []byte(name), Folder: w.known[name].folder, Removed: true})
		delete(w.known, name)
	}
	for _, name := range found.paths {
		now, last := found.stamps[name], w.known[name]
		switch {
		case last == nil && len(w.known) >= channel.MaxEntries:
			found.skipped = true
		case now.folder && last == nil:
			sendEntry(r, &channel.File{Path: []byte(name), Folder: true})
			w.known[name] = now
		case !now.folder && !now.surelyEquals(last):
			w.sendFile(r, name, now, last)
		}
	}
	ended.FilesCut = found.partial || found.skipped
	var fs unix.Statfs_t
	full := (len(found.paths) > 0 || ended.GetExitCode() != 0) &&
		unix.Fstatfs(w.dir, &fs) == nil && (fs.Blocks > 0 && fs.Bavail == 0 || fs.Files > 0 && fs.Ffree == 0)
	ended.WorkspaceHit = full || ended.FilesCut
}

// walk lists a folder, given its parent's descriptor.
func (l *listing) walk(parent int, folder string, known map[string]*stamp) {
	dir, err := openFolder(parent, path.Base(folder))
	if err != nil {
		return
	}
	defer closeAll(dir)
	for _, name := range l.readNames(dir) {
		full := path.Join(folder, name)
		var stat unix.Stat_t
		if unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		switch kind := stat.Mode & unix.S_IFMT; {
		case kind != unix.S_IFDIR && kind != unix.S_IFREG:
		case folder == "." && isScriptCopy(&stat) && unix.Unlinkat(dir, name, 0) == nil:
		case !channel.ValidPath(full) || kind == unix.S_IFREG && stat.Size > l.room:
			l.skipped = true
			if last := known[full]; last != nil && !last.folder {
				l.stamps[full] = last // the server keeps what it has
			}
		case kind == unix.S_IFDIR:
			l.paths, l.stamps[full] = append(l.paths, full), &stamp{folder: true}
			l.walk(dir, full, known)
		default:
			l.paths, l.stamps[full] = append(l.paths, full), newStamp(&stat, 0)
			l.room -= stat.Size
		}
	}
}

// isScriptCopy knows the mark that script.py puts on its copy of a call's code.
// The file is removed, not passed over, so a guest that forges the mark hides nothing.
func isScriptCopy(stat *unix.Stat_t) bool {
	return stat.Mode&unix.S_ISVTX != 0 && stat.Mtim == unix.Timespec{Sec: int64(stat.Ino)}
}

func (l *listing) readNames(dir int) (names []string) {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for !l.partial {
		n, _ := unix.Getdents(dir, buf[:])
		if n <= 0 {
			break
		}
		var count int
		_, count, names = unix.ParseDirent(buf[:n], -1, names)
		l.visited += count
		l.partial = l.visited > 2*channel.MaxEntries
	}
	slices.Sort(names)
	return names
}

// sendFile sends a file unless its bytes turn out to be the ones that the server has.
func (w *workspace) sendFile(r *request, name string, now, last *stamp) {
	file := w.openRegular(name, now)
	if file == nil {
		return
	}
	defer file.Close()
	var sum maphash.Hash
	sum.SetSeed(seed)
	if last != nil && last.size == now.size && last.executable == now.executable {
		if _, err := io.Copy(&sum, io.LimitReader(file, now.size)); err == nil && sum.Sum64() == last.sum {
			now.sum, w.known[name] = last.sum, now
			return
		}
		sum.Reset()
	}
	sendEntry(r, &channel.File{Path: []byte(name), Size: uint64(now.size), Executable: now.executable})
	buf := make([]byte, min(channel.MaxChunk, now.size))
	for at := int64(0); at < now.size; at += channel.MaxChunk {
		if at > 0 {
			r.flush() // the last chunk is in buf
		}
		data := buf[:min(channel.MaxChunk, now.size-at)]
		// If a process in the background shortens the file, zeros make up the
		// size announced, and the next call finds the change.
		n, _ := file.ReadAt(data, at)
		clear(data[n:])
		_, _ = sum.Write(data)
		r.queue(&channel.SandboxOut{Body: &channel.SandboxOut_Chunk{Chunk: &channel.Chunk{Data: data}}}, len(data))
	}
	now.sum, w.known[name] = sum.Sum64(), now
}

// openRegular opens a file if it is still the one that was listed.
func (w *workspace) openRegular(name string, listed *stamp) *os.File {
	dir, err := w.descend(path.Dir(name), false)
	if err != nil {
		return nil
	}
	defer closeAll(dir)
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_NOATIME | unix.O_CLOEXEC
	fd, err := unix.Openat(dir, path.Base(name), flags, 0)
	if err != nil {
		return nil
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Ino != listed.inode || unix.SetNonblock(fd, false) != nil {
		closeAll(fd)
		return nil
	}
	return os.NewFile(uintptr(fd), name)
}

func sendEntry(r *request, file *channel.File) {
	r.queue(&channel.SandboxOut{Body: &channel.SandboxOut_File{File: file}}, len(file.Path))
}
