package guest

import (
	"bytes"
	"slices"
	"strings"
)

// DefaultPreload lists the modules worth preloading, where an environment has
// them, in the order in which to import them.
func DefaultPreload() []string { return []string{"numpy", "pandas", "matplotlib"} }

// buildOnNumpy are libraries that start faster where numpy is already loaded.
var buildOnNumpy = []string{
	"pandas", "matplotlib", "pylab", "scipy", "seaborn", "sklearn", "statsmodels", "geopandas", "xarray", "cv2", "imageio",
}

// wantsColdImport are signs that code watches or steers how its libraries are
// imported. preload.py hides them well, but a real import is beyond doubt.
var wantsColdImport = []string{
	"sys.modules", "meta_path", "reload(", "addaudithook", "__subclasses__", "gc.get_objects",
	"NPY_", "NUMPY_", "PANDAS_", "OPENBLAS_CORETYPE", "MKL_THREADING_LAYER", "MKL_CBWR", "MATPLOTLIBRC", "MPLCONFIGDIR",
}

// WantsPreload says whether a script is likely to run faster in a fork of the
// zygote that has imported the modules in preload. A wrong guess costs only
// time. A memory sandbox cannot know its later cells, and should always use it.
func (c Call) WantsPreload(preload []string) bool {
	if c.Language == Bash || !bytes.Contains(c.Code, []byte("import")) {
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
	inWord := func(i int) bool {
		if i < 0 || i >= len(code) {
			return false
		}
		b := code[i]
		return b == '_' || '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'z'
	}
	for from := 0; word != ""; {
		i := bytes.Index(code[from:], []byte(word))
		if i < 0 {
			break
		}
		if from += i + len(word); !inWord(from-len(word)-1) && !inWord(from) {
			return true
		}
	}
	return false
}
