package guest

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
)

// DefaultPreload lists the modules worth preloading, where an environment has
// them, in the order in which to import them.
func DefaultPreload() []string { return []string{"numpy", "pandas", "matplotlib"} }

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

// WantsPreload says whether a script is likely to run faster in a fork of the
// zygote that has imported the modules in preload. A wrong guess costs only
// time. A memory sandbox cannot know its later cells, and should always use it.
func (c Call) WantsPreload(preload []string) bool {
	if c.Language == Bash || c.Language.UsesNode() || !bytes.Contains(c.Code, []byte("import")) {
		return false
	}
	named := func(module string) bool {
		top, _, _ := strings.Cut(module, ".")
		return hasWord(c.Code, top)
	}
	if !slices.ContainsFunc(preload, named) &&
		(!slices.Contains(preload, "numpy") || !slices.ContainsFunc(buildOnNumpy, named)) {
		return false
	}
	return !slices.ContainsFunc(wantsColdImport, func(sign string) bool { return bytes.Contains(c.Code, []byte(sign)) })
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
