package channel

import (
	"io/fs"
	"strings"
)

// ValidPath reports whether path may name an entry of a workspace: clean,
// relative, UTF-8, without a NUL, and no longer than MaxPath.
func ValidPath(path string) bool {
	return path != "." && len(path) <= MaxPath && fs.ValidPath(path) && !strings.ContainsRune(path, 0)
}
