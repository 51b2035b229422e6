package box

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/inside/zygote"
)

// bytecodeCache is the file that saves an environment's zygotes from compiling
// the guest package. It holds a digest, which covers the package's source too,
// and then the bytecode. A box starts as well without it.
type bytecodeCache string

func newBytecodeCache(options Options) bytecodeCache {
	if options.CacheDir == "" {
		return ""
	}
	env := options.Environment
	key := sha256.Sum256([]byte(env.Python + "\x00" + env.Version + "\x00" + env.Digest))
	return bytecodeCache(filepath.Join(options.CacheDir, fmt.Sprintf("guest-%x", key[:12])))
}

func digest(bytecode []byte) []byte {
	sum := sha256.New()
	sum.Write(zygote.Sources())
	sum.Write(bytecode)
	return sum.Sum(nil)
}

func (c bytecodeCache) load() []byte {
	saved, _ := os.ReadFile(string(c))
	if len(saved) <= sha256.Size || len(saved) > channel.MaxFrame/2 || !bytes.Equal(saved[:sha256.Size], digest(saved[sha256.Size:])) {
		return nil
	}
	return saved[sha256.Size:]
}

// save may be cut short or race another, and the digest then fails.
func (c bytecodeCache) save(bytecode []byte) {
	if c != "" && len(bytecode) > 0 && os.MkdirAll(filepath.Dir(string(c)), 0o700) == nil {
		_ = os.WriteFile(string(c), append(digest(bytecode), bytecode...), 0o600)
	}
}
