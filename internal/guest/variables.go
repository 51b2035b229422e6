package guest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// maxVariable is Linux's bound on NAME=value. Past it no child process starts.
const maxVariable = 128<<10 - 1

const (
	loadsCode = "it would load code that no policy has seen"
	tooLate   = "it is read at start-up, and the interpreter is already running"
)

// honoured are the exceptions to refused: call.py applies them, or the
// interpreter already does as they ask.
var honoured = []string{"PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONNOUSERSITE"}

// loadIntoBash are refused in every language. In these lists, a name that ends
// in a star is a prefix.
var loadIntoBash = []string{
	"LD_*", "GCONV_PATH",
	"BASH_ENV", "BASH_FUNC_*", "BASH_LOADABLES_PATH", "SHELLOPTS", "BASHOPTS", "PS4", "PROMPT_COMMAND",
}

// loadIntoNode are refused besides where Node.js runs the code.
var loadIntoNode = []string{
	"NODE_OPTIONS", "NODE_PATH", "NODE_COMPILE_CACHE", "NODE_REPL_EXTERNAL_MODULE", "OPENSSL_CONF", "OPENSSL_ENGINES", "OPENSSL_MODULES",
}

// refused lists what Python calls cannot set besides. The first match counts.
var refused = []struct {
	reason string
	names  []string
}{
	{loadsCode, []string{
		"PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE", "PYTHONBREAKPOINT", "PYTHONPYCACHEPREFIX",
		"OPENSSL_CONF", "OPENSSL_ENGINES", "OPENSSL_MODULES",
		"NODE_OPTIONS", "PERL5OPT", "RUBYOPT", "PYTEST_PLUGINS", "_PYTHON*", "__PYVENV_LAUNCHER__",
	}},
	{tooLate, []string{
		"PYTHON_GIL", "PYTHON_JIT", "PYTHON_CPU_COUNT", "PYTHON_FROZEN_MODULES", "PYTHON_PRESITE", "PYTHON_PERF_JIT_SUPPORT",
		"PYTHON*", "GLIBC_TUNABLES", "MALLOC_*", "LOCPATH",
		// Preloaded libraries have read these.
		"NPY_*", "NUMPY_*", "PANDAS_*", "OPENBLAS_CORETYPE", "MKL_THREADING_LAYER", "MKL_CBWR", "MATPLOTLIBRC",
	}},
}

// CheckVariables returns an error that names the first variable which is
// malformed, would load code, or cannot be honoured by a warm interpreter.
// Bash and Node.js only pass on what concerns other programs.
func CheckVariables(language Language, variables map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if reason := objection(language, name, variables[name]); reason != "" {
			return fmt.Errorf("the variable %.80q cannot be set: %s", name, reason)
		}
	}
	return nil
}

func objection(language Language, name, value string) string {
	switch {
	case name == "" || strings.ContainsAny(name, "=\x00"):
		return "a name must not be empty, or hold = or NUL"
	case strings.Contains(value, "\x00"):
		return "its value holds a NUL"
	case len(name)+1+len(value) > maxVariable:
		return "it is longer than 128 KiB"
	case matchesAny(loadIntoBash, name), language.UsesNode() && matchesAny(loadIntoNode, name):
		return loadsCode
	case language == Bash, language.UsesNode(), slices.Contains(honoured, name), name == "PYTHONUTF8" && value == "1":
		return ""
	case name == "PYTHONIOENCODING" && isUTF8(value):
		return ""
	case name == "MPLBACKEND" && strings.HasPrefix(strings.ToLower(value), "module:"):
		return loadsCode
	case name == "LANG" || name == "LC_ALL" || name == "LC_CTYPE":
		locale, _, _ := strings.Cut(value, "@")
		_, charset, _ := strings.Cut(locale, ".")
		if !isUTF8(charset) && !slices.Contains([]string{"", "C", "POSIX"}, value) {
			return "the interpreter is already running in UTF-8; name a locale such as C.UTF-8"
		}
	}
	for _, group := range refused {
		if matchesAny(group.names, name) {
			return group.reason
		}
	}
	return ""
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, name) })
}

func matches(pattern, name string) bool {
	// Python's own names run on without an underscore; PYTHON_VERSION and the like are the caller's.
	if pattern == "PYTHON*" && (name == "PYTHON" || strings.HasPrefix(name, "PYTHON_")) {
		return false
	}
	prefix, open := strings.CutSuffix(pattern, "*")
	return name == pattern || open && strings.HasPrefix(name, prefix)
}

func isUTF8(charset string) bool {
	return strings.EqualFold(charset, "utf-8") || strings.EqualFold(charset, "utf8")
}
