//go:build !linux

package server

import "syscall"

func holdLittleUnsent(_, _ string, _ syscall.RawConn) error { return nil }
