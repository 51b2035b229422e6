package guest

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
)

// A Zygote is one of a box's warm interpreters. The more it has imported, the longer its forks take.
type Zygote int

// The zygotes, by what each has imported.
const (
	ZygoteBare Zygote = iota
	ZygoteLibraries
	ZygoteStandard
)

// DefaultPreload lists the modules worth preloading, where an environment has
// them, in the order in which to import them.
func DefaultPreload() []string { return []string{"numpy", "pandas", "matplotlib"} }

// StandardModules lists those that solutions and tests often import, and that take longer to import than a fork takes.
func StandardModules() []string {
	return []string{
		"typing", "collections", "functools", "re", "string", "copy", "enum", "dataclasses",
		"heapq", "random", "decimal", "fractions", "statistics", "datetime", "json", "unittest",
	}
}

// buildOnNumpy are libraries that start faster where numpy is already loaded.
var buildOnNumpy = []string{
	"pandas", "matplotlib", "pylab", "scipy", "seaborn", "sklearn", "statsmodels", "geopandas", "xarray", "cv2", "imageio",
}

// wantsColdImport are signs that code watches or steers how its libraries are
// imported. hidden.py imitates an import closely, but a real one is exact.
var wantsColdImport = []string{
	"sys.modules", "meta_path", "reload(", "addaudithook", "__subclasses__", "gc.get_objects",
	"NPY_", "NUMPY_", "PANDAS_", "OPENBLAS_CORETYPE", "MKL_THREADING_LAYER", "MKL_CBWR", "MATPLOTLIBRC", "MPLCONFIGDIR",
}

// Zygote returns the one in which a script is likely to run fastest, given the modules that each has imported.
// A wrong guess costs only time. A kept sandbox cannot know its later calls, and always has the libraries.
func (c Call) Zygote(libraries, standard []string) Zygote {
	has := func(text string) bool { return bytes.Contains(c.Code, []byte(text)) }
	if c.Language == Bash || c.Language.UsesNode() || !has("import") || slices.ContainsFunc(wantsColdImport, has) {
		return ZygoteBare
	}
	named := func(module string) bool {
		top, _, _ := strings.Cut(module, ".")
		return has(top) && hasWord(c.Code, top)
	}
	switch {
	case slices.ContainsFunc(libraries, named), slices.Contains(libraries, "numpy") && slices.ContainsFunc(buildOnNumpy, named):
		return ZygoteLibraries
	case slices.ContainsFunc(standard, named):
		return ZygoteStandard
	}
	return ZygoteBare
}

func hasWord(code []byte, word string) bool {
	isBreak := func(c rune) bool { return c != '_' && !unicode.IsLetter(c) && !unicode.IsDigit(c) }
	for each := range bytes.FieldsFuncSeq(code, isBreak) {
		if string(each) == word {
			return true
		}
	}
	return false
}
