//go:build !linux

package workspace

import "errors"

func syncAll(string) error { return errors.ErrUnsupported }
