package cli

import (
	"bytes"
	"path"
	"path/filepath"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
)

// languageOf tells a script's language from its file's name and its first line.
func languageOf(file string, code []byte) string {
	extension := strings.ToLower(filepath.Ext(file))
	switch interpreter := interpreterOf(code); {
	// A .py file may start with #!/bin/sh, in order to find its Python.
	case extension == ".py", strings.HasPrefix(interpreter, "python"):
		return client.Python
	case extension == ".sh", extension == ".bash", interpreter == "sh", interpreter == "bash", interpreter == "dash":
		return client.Bash
	case extension == ".ts", extension == ".mts", extension == ".cts":
		return client.TypeScript
	case extension == ".js", extension == ".mjs", extension == ".cjs", interpreter == "node", interpreter == "nodejs":
		return client.JavaScript
	}
	return client.Python
}

// interpreterOf returns the name of the program in a #! line, looking past env and its arguments.
func interpreterOf(code []byte) string {
	first, _, _ := bytes.Cut(code, []byte("\n"))
	command, ok := bytes.CutPrefix(first, []byte("#!"))
	if !ok {
		return ""
	}
	for word := range strings.FieldsSeq(string(command)) {
		if name := path.Base(word); name != "env" && word[0] != '-' && !strings.Contains(word, "=") {
			return name
		}
	}
	return ""
}
