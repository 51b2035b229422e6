package workspace

import "golang.org/x/sys/unix"

// Size returns the room that blobs take on the disk. One with several names is divided among them.
func (b Blobs) Size(names ...string) (total int64) {
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Lstat(b.path(name), &stat) == nil {
			total += max(stat.Blocks*512, stat.Size) / int64(max(stat.Nlink, 1))
		}
	}
	return total
}
