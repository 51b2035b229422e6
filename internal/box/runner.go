package box

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/inside/zygote"
)

// pythonRunner describes the zygote of an environment. Its boot.py says what the bundle holds.
func pythonRunner(env *environment.Environment, compiled []byte) (runner *channel.Runner, bundle []byte) {
	runner = &channel.Runner{
		Argv:      []string{env.Python, "-s", "-c", fmt.Sprintf("exec(__import__('posix').pread(4, %d, 0))", len(zygote.Boot))},
		Variables: variables(env.Variables),
	}
	if bundle = compiled; len(compiled) == 0 {
		bundle, runner.Compiles = zygote.Bundle(), true
	}
	runner.BundleSize = uint32(len(bundle))
	return runner, bundle
}

// variables gives every guest a home, a user and a locale, unless its environment does.
func variables(own []string) []string {
	all := slices.Clone(own)
	for _, usual := range []string{"HOME=" + channel.HomeDir, "USER=sandbox", "LOGNAME=sandbox", "LANG=C.UTF-8"} {
		name := usual[:strings.IndexByte(usual, '=')+1]
		if !slices.ContainsFunc(own, func(pair string) bool { return strings.HasPrefix(pair, name) }) {
			all = append(all, usual)
		}
	}
	return all
}

// bytecodeCache is the file that saves an environment's zygotes from compiling
// the guest package. It holds a digest, which covers the package's source too,
// and then the compiled bundle. A box starts as well without it.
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
	sum.Write(zygote.Bundle())
	sum.Write(bytecode)
	return sum.Sum(nil)
}

func (c bytecodeCache) load() []byte {
	saved, _ := os.ReadFile(string(c))
	if len(saved) <= sha256.Size || len(saved) > channel.MaxBundle || !bytes.Equal(saved[:sha256.Size], digest(saved[sha256.Size:])) {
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
