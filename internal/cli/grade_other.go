//go:build !linux

package cli

import "context"

func (f *gradeFlags) local(context.Context) (_ grader, done func(), err error) {
	return nil, nil, errNeedsLinux
}
