package door

import (
	"path"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// Relative lets a client name a file in the workspace as its code saw it.
func Relative(name string) string {
	return strings.TrimPrefix(path.Clean(name), channel.WorkspaceDir+"/")
}

// FileInfo describes a file as a default listing does.
func FileInfo(file workspace.Entry) client.FileInfo {
	info := client.FileInfo{Path: workspace.Text(file.Path), Size: file.Size, SHA256: file.SHA256}
	if info.Path != file.Path {
		info.PathBase64 = []byte(file.Path)
	}
	return info
}

// ModTime returns an entry's time as RFC 3339 can spell it. A guest can set any year.
func ModTime(entry workspace.Entry) time.Time {
	const first, last = -62135596799, 253402300799 // in the years 1 and 9999
	return time.Unix(min(max(entry.ModTime.Unix(), first), last), int64(entry.ModTime.Nanosecond())).UTC()
}
