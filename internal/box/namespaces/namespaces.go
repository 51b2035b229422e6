// Package namespaces is the built-in backend. Its boxes are made of Linux
// namespaces, need no root, and hold many sandboxes each.
package namespaces

import (
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
)

// capacity keeps an orchestrator, with a dozen descriptors for each sandbox,
// under a hard limit of 4,096 open files.
const capacity = 256

// Backend starts boxes on this machine's own kernel.
type Backend struct{ options jail.Options }

// New returns the backend. Whether it works here shows in Start.
func New(options jail.Options) (*Backend, error) { return &Backend{options}, nil }

// Name is the backend's name in flags and receipts.
func (*Backend) Name() string { return "namespaces" }

// Shape says that a box holds many sandboxes.
func (*Backend) Shape() box.Shape { return box.Shape{Capacity: capacity} }

// Close does nothing, as each box releases what it holds.
func (*Backend) Close() error { return nil }
