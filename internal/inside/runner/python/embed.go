// Package python embeds the runner: the Python that reads a call in a confined
// guest, runs it and reports on it. It shares a process with the caller's code,
// so nothing trusts it.
package python

import "embed"

// Files holds the package _sealbox.
//
//go:embed _sealbox/*.py _sealbox/saved/*.py _sealbox/node/*.py _sealbox/tools/*.py _sealbox/grading/*.py
var Files embed.FS
