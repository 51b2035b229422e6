package policy

import (
	"strings"
	"testing"
)

func TestImportsOfJavaScript(t *testing.T) {
	for code, want := range map[string]string{
		`import fs from "node:fs/promises"; import 'a'; export * from"b"`: "a b fs fs/promises",
		"const { exec } = require (\n`child_process` )":                   "child_process",
		`await import('@scope/c/d'); process.getBuiltinModule("vm")`:      "@scope @scope/c @scope/c/d vm",
		`import x from "./own.js"; require("/tmp/own"); require(name)`:    "",
		"import os\nfrom subprocess import run":                           "",
	} {
		for _, language := range []string{"javascript", "typescript"} {
			if got := strings.Join(newFacts(Input{Language: language, Code: code}).imports(), " "); got != want {
				t.Errorf("%s: got %q, want %q", code, got, want)
			}
		}
	}
}
