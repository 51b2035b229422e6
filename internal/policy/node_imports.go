package policy

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

var nodeImport = sync.OnceValue(func() *regexp.Regexp {
	const gap = `[\s\p{Z}\x{FEFF}\v]*`
	return regexp.MustCompile(`\b(?:from|import|(?:import|require|getBuiltinModule)` + gap + `\()` + gap + "[\"'`]([^\"'`\\s]{1,200})[\"'`]")
})

// nodeImports lists, sorted, the modules that JavaScript or TypeScript names after
// import, from or require. "node:fs/promises" gives fs and fs/promises. Telling code
// from comments and strings takes a whole parser, so it lists what those name too.
func nodeImports(code string) []string {
	found := map[string]bool{}
	for _, match := range nodeImport().FindAllStringSubmatch(code, -1) {
		name := strings.TrimPrefix(match[1], "node:")
		for ; name != "" && name[0] != '.' && name[0] != '/'; name = name[:max(strings.LastIndexByte(name, '/'), 0)] {
			found[name] = true
		}
	}
	return append([]string{}, slices.Sorted(maps.Keys(found))...)
}
