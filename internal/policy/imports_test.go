package policy

import (
	"slices"
	"strings"
	"testing"
)

var importCases = map[string]string{
	"import a":                                       "a",
	"\uFEFFimport a.b as c, d\r\n":                   "a a.b d",
	"import a . b":                                   "a a.b",
	"import \\\n a, \\\r\n b":                        "a b",
	"x = 1; import a":                                "a",
	"if x: import a\nb, c = 1, 2":                    "a",
	"#\rimport a":                                    "a",
	"from a.b import c as d, e":                      "a a.b a.b.c a.b.e",
	"from a import (\n b as x, # no\n c,\n)\nd":      "a a.b a.c",
	"from a import *":                                "a",
	"from . import a\nfrom ..b import c":             "",
	"yield from a\nimport b":                         "b",
	"raise a from b; import c":                       "c",
	"# import a\n'import b'\n\"\"\"\nimport c\"\"\"": "",
	"'\\''; import a":                                "a",
	"r'\\\\'; import a":                              "a",
	"'a\\\r\nb'; import c":                           "c",
	"'#'; import a":                                  "a",
	"!echo it's\nimport a":                           "a",
	"import ｃｔｙｐｅｓ":                                  "ctypes",
	"reimport = important":                           "",
	"__import__('a.b')":                              "a a.b",
	"yield from importlib.import_module(\"a\")":      "a",
	"from importlib import import_module":            "importlib importlib.import_module",
	"__import__(name)":                               "",
}

func TestImports(t *testing.T) {
	for code, want := range importCases {
		if got := strings.Join(Imports(code), " "); got != want {
			t.Errorf("%q: got %q, want %q", code, got, want)
		}
	}
}

func TestImportsOfHugeNamesStaySmall(t *testing.T) {
	name := strings.Repeat("a.", 100_000) + "a"
	got := Imports("from " + name + " import " + strings.Repeat("b,", 100_000) + "b\nimport z")
	if len(got) > maxNameLength || !slices.Contains(got, "a.a") || !slices.Contains(got, "z") {
		t.Errorf("got %d names", len(got))
	}
}

func FuzzImports(f *testing.F) {
	for code := range importCases {
		f.Add(code)
	}
	f.Fuzz(func(t *testing.T, code string) {
		if got := Imports("import first\n" + code); !slices.Contains(got, "first") || !slices.IsSorted(got) {
			t.Errorf("got %q", got)
		}
	})
}
