package environment

import (
	_ "embed"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Wrappers is the folder of a box that has Environment.Wrappers. It comes first on PATH, if there are any.
const Wrappers = "/.sealbox/wrappers"

var (
	//go:embed wrappers/pip.sh
	pipWrapper string
	//go:embed wrappers/uv.sh
	uvWrapper string
	//go:embed wrappers/npm.sh
	npmWrapper string
)

// complete adds all that is not Python's own.
func (e *Environment) complete(node, nodeModules string) error {
	if err := e.addNode(node, nodeModules); err != nil {
		return err
	}
	e.addWrappers()
	return nil
}

// addWrappers stands in front of each installer that would otherwise aim at the read-only environment, or at another Python.
func (e *Environment) addWrappers() {
	e.Wrappers = map[string]string{}
	wrap := func(name, program, script string) {
		e.Wrappers[name] = fmt.Sprintf("#!/bin/sh\nprogram=%s python=%s venv=%s conda=%s\n%s",
			quote(program), quote(e.Python), quote(e.variable("VIRTUAL_ENV")), quote(e.variable("CONDA_PREFIX")), script)
	}
	if path.Dir(e.command("pip")) != path.Dir(e.Python) {
		wrap("pip", "", pipWrapper)
		wrap("pip3", "", pipWrapper)
	}
	if uv := e.command("uv"); uv != "" {
		wrap("uv", uv, uvWrapper)
	}
	if npm := e.command("npm"); npm != "" && e.Links[NodeModules] != "" {
		wrap("npm", npm, npmWrapper)
	}
	if len(e.Wrappers) > 0 {
		e.setPath(slices.Insert(e.path(), 0, Wrappers))
	}
}

// command returns the first of that name on a guest's PATH, or "".
func (e *Environment) command(name string) string {
	f := &files{root: e.Root, stamps: e.stamps, links: map[string]string{}}
	for _, folder := range e.path() {
		program := path.Join(folder, name)
		if folder == nodeCommands && e.Links[program] != "" || e.shows(f.watch(strings.TrimPrefix(program, Aside))) {
			return program
		}
	}
	return ""
}

func (e *Environment) variable(name string) string {
	for _, pair := range e.Variables {
		if value, found := strings.CutPrefix(pair, name+"="); found {
			return value
		}
	}
	return ""
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
