package api

import (
	"log/slog"

	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/keys"
)

// Service is what the server gives each door.
type Service struct {
	Engine  *engine.Engine
	Auth    *Auth
	Keys    *keys.Ring
	Version string // of sealbox
	Log     *slog.Logger

	Previews PreviewDomain
}

// MaxBody is the most bytes in a JSON body that carries a call. It leaves room
// for what encoding adds; the engine bounds what was encoded.
func (s *Service) MaxBody() int64 {
	bounds := s.Engine.Settings().Bounds
	return 3*bounds.InlineBytes/2 + 6*bounds.CodeBytes + 1<<20
}
