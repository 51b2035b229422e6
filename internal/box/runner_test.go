package box

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// The runner's bytecode is larger than a frame. Were it not cached, every box would compile it anew.
func TestLargeBytecodeIsCached(t *testing.T) {
	cache, bytecode := bytecodeCache(filepath.Join(t.TempDir(), "cache")), make([]byte, 2*channel.MaxFrame)
	if cache.save(bytecode); !bytes.Equal(cache.load(), bytecode) {
		t.Error("it was not loaded")
	}
}
