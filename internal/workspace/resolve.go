package workspace

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"
	"unicode/utf8"
)

const maxLinks = 40 // as in Linux

// Resolve follows the links in a clean path, and with last a link at its end
// too. It reads only the manifest, so no link can lead it to the server's own
// files. The path that it returns need not exist.
func (m *Manifest) Resolve(p string, last bool) (string, error) {
	if entry, found := m.Get(p); found && (entry.Kind != Link || !last) {
		return p, nil
	} else if parent, _ := m.Get(Parent(p)); !found && parent.Kind == Folder && !strings.Contains(p, "%") {
		return p, nil
	}
	at, left, followed := "/", strings.Split(Absolute(p), "/"), 0
	for len(left) > 0 {
		name := left[0]
		left = left[1:]
		next, inside := fromAbsolute(path.Join(at, name))
		if !inside {
			// A link may pass through the folders above the kept ones.
			if at = path.Join(at, name); at != "/" && at != "/home" && at != "/var" {
				return "", fmt.Errorf("a link leads away: %w", ErrOutside)
			}
			continue
		}
		entry, found := m.Get(next)
		if raw, err := url.PathUnescape(name); !found && err == nil && !utf8.ValidString(raw) && Text(raw) == name {
			if entry, found = m.Get(Join(Parent(next), raw)); found {
				next = entry.Path
			}
		}
		if entry.Kind != Link || len(left) == 0 && !last {
			at = Absolute(next)
			continue
		}
		if followed++; followed > maxLinks {
			return "", errors.New("the path has a loop of links")
		}
		if left = append(strings.Split(entry.Target, "/"), left...); path.IsAbs(entry.Target) {
			at = "/"
		}
	}
	return Clean(at)
}
