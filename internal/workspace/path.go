// Package workspace holds the truth of a kept workspace: a manifest of its
// files and folders, and their contents as blobs on disk. A box has only a copy.
package workspace

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

const maxName = 255 // Linux's bound on one component

// Clean returns the one spelling of a path below a workspace's root, or says
// why there is none.
func Clean(p string) (string, error) {
	switch {
	case p == "":
		return "", errors.New("the path is empty")
	case len(p) > channel.MaxPath:
		return "", fmt.Errorf("the path is longer than %d bytes", channel.MaxPath)
	case !utf8.ValidString(p):
		return "", errors.New("the path is not UTF-8")
	case strings.ContainsRune(p, 0):
		return "", errors.New("the path has a NUL byte")
	case p[0] == '/':
		return "", errors.New("the path must be relative to the workspace")
	}
	for name := range strings.SplitSeq(p, "/") {
		if name == ".." {
			return "", errors.New(`the path must not have a ".." part`)
		}
		if len(name) > maxName {
			return "", fmt.Errorf("a name in the path is longer than %d bytes", maxName)
		}
	}
	if p = path.Clean(p); p == "." {
		return "", errors.New("the path names the workspace itself")
	}
	return p, nil
}

// Parent returns the folder that holds a clean path. The root is "".
func Parent(p string) string {
	return p[:max(strings.LastIndexByte(p, '/'), 0)]
}

// Below reports whether a clean path is inside a folder, at any depth.
func Below(p, folder string) bool {
	return folder == "" || len(p) > len(folder) && p[len(folder)] == '/' && strings.HasPrefix(p, folder)
}
