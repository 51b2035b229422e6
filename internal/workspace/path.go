// Package workspace describes the files that a sandbox keeps: a manifest of
// entries, their contents as blobs on disk, and the changes that pass between
// the server, which has the truth, and a box, which has a copy.
//
// A path is relative for the workspace, and absolute for the other kept folders.
package workspace

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// The folders that a sandbox keeps.
const (
	Root = "."
	Temp = channel.TempDir
	Home = channel.HomeDir
)

// Roots lists the kept folders.
func Roots() []string { return []string{Root, Temp, Home} }

// IsRoot reports whether a clean path is one of the kept folders itself.
func IsRoot(p string) bool { return p == Root || p == Temp || p == Home }

const (
	// MaxPath bounds the bytes of a path, and of a link's target.
	MaxPath = 8192
	maxName = 255 // Linux's bound on one component
)

// ErrOutside is the error for a path that leaves the kept folders.
var ErrOutside = errors.New("the path is outside " + channel.WorkspaceDir + ", " + Temp + " and " + Home)

// spellings are the absolute paths by which a guest reaches each kept folder.
var spellings = []struct{ absolute, root string }{
	{channel.WorkspaceDir, Root}, {Temp, Temp}, {Home, Home}, {channel.UserDir, Root}, {"/var/tmp", Temp},
}

// Clean returns the one spelling of a path, or says why there is none.
func Clean(p string) (string, error) {
	switch {
	case p == "":
		return "", errors.New("the path is empty")
	case len(p) > MaxPath:
		return "", fmt.Errorf("the path is longer than %d bytes", MaxPath)
	case strings.ContainsRune(p, 0):
		return "", errors.New("the path has a NUL byte")
	}
	for name := range strings.SplitSeq(p, "/") {
		if name == ".." {
			return "", errors.New(`the path must not have a ".." part`)
		}
		if len(name) > maxName {
			return "", fmt.Errorf("a name in the path is longer than %d bytes", maxName)
		}
	}
	if p = path.Clean(p); !path.IsAbs(p) {
		return p, nil
	}
	if kept, ok := fromAbsolute(p); ok {
		return kept, nil
	}
	return "", ErrOutside
}

func fromAbsolute(p string) (string, bool) {
	for _, s := range spellings {
		if p == s.absolute {
			return s.root, true
		}
		if Below(p, s.absolute) {
			return Join(s.root, p[len(s.absolute)+1:]), true
		}
	}
	return "", false
}

// IsClean reports whether a path is spelt as Clean would spell it.
func IsClean(p string) bool {
	clean, err := Clean(p)
	return err == nil && clean == p
}

// Absolute returns a clean path as a guest knows it.
func Absolute(p string) string {
	if path.IsAbs(p) {
		return p
	}
	return path.Join(channel.WorkspaceDir, p)
}

// Join returns the path of a name in a folder.
func Join(folder, name string) string {
	if folder == Root {
		return name
	}
	return folder + "/" + name
}

// Parent returns the folder that holds a clean path, or "" for a root.
func Parent(p string) string {
	if IsRoot(p) {
		return ""
	}
	if slash := strings.LastIndexByte(p, '/'); slash >= 0 {
		return p[:slash]
	}
	return Root
}

// Below reports whether a clean path is inside a folder, at any depth.
func Below(p, folder string) bool {
	if folder == Root {
		return p != Root && !path.IsAbs(p)
	}
	return len(p) > len(folder) && p[len(folder)] == '/' && strings.HasPrefix(p, folder)
}

// Relative returns a path from a folder that it is below.
func Relative(p, folder string) string {
	if folder == Root {
		return p
	}
	return p[len(folder)+1:]
}

// Text returns a path as JSON can carry it. In a name that is not UTF-8, each
// odd byte and each percent sign becomes %XX. Resolve reads that spelling too.
func Text(p string) string {
	if utf8.ValidString(p) {
		return p
	}
	names := strings.Split(p, "/")
	for i, name := range names {
		if utf8.ValidString(name) {
			continue
		}
		var text []byte
		for len(name) > 0 {
			r, size := utf8.DecodeRuneInString(name)
			if size == 1 && (r == utf8.RuneError || r == '%') {
				text = fmt.Appendf(text, "%%%02X", name[0])
			} else {
				text = append(text, name[:size]...)
			}
			name = name[size:]
		}
		names[i] = string(text)
	}
	return strings.Join(names, "/")
}
