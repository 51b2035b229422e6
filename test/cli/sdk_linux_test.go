package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// Each SDK is built into a package, installed away from the checkout with no
// network, and tested there.

const documented = "2\n\nok 7 false\n"

func TestPythonSDK(t *testing.T) {
	t.Parallel()
	u, python, source := newUser(t).ofServer(), testkit.Python(t), filepath.Join(testkit.Root(), "sdk/python")
	if got := u.try(python, "-c", "import importlib.metadata as m; [*map(m.version, 'pip setuptools wheel httpx cryptography'.split())]"); got.code != 0 {
		testkit.Missing(t, "%s needs pip, setuptools, wheel, httpx and cryptography", python)
	}
	u.env = append(u.env, "PIP_NO_INDEX=1", "PIP_DISABLE_PIP_VERSION_CHECK=1", "PIP_NO_CACHE_DIR=1")
	testkit.Check(t, os.CopyFS(filepath.Join(u.dir, "source"), os.DirFS(source)))
	u.run(python, "-m", "venv", "--system-site-packages", "--without-pip", "venv")
	python = filepath.Join(u.dir, "venv/bin/python")
	u.run(python, "-m", "pip", "install", "--no-build-isolation", "./source")
	testkit.Check(t, os.RemoveAll(filepath.Join(u.dir, "source")))
	if typed, _ := filepath.Glob(u.dir + "/venv/lib/*/site-packages/sealbox/py.typed"); len(typed) != 1 {
		t.Error("the package lacks py.typed")
	}

	if got := u.try(python, "-B", "-X", "utf8", "-m", "unittest", "discover", "-s", source+"/tests"); got.code != 0 || strings.Contains(got.stderr, "Ran 0 ") {
		t.Error(got.stderr)
	}
	for _, kind := range []string{"sync", "async"} {
		t.Run(kind, sdk{move: scripted(u, python, "-B", source+"/tests/move.py", kind)}.test)
		t.Run(kind+" behind a liar", func(t *testing.T) { testLies(t, scriptedExec(u, python, "-B", source+"/tests/exec.py", kind)) })
	}
	if got := u.run(python, "-c", snippet(t, "docs/sdks.md", "## Python", "python")); strings.ToLower(got) != documented {
		t.Errorf("the example in the docs printed %q", got)
	}
	testToolLies(t, func(urls ...string) string {
		return u.run(python, append([]string{"-B", source + "/tests/call_tool.py"}, urls...)...)
	})
	if got := u.run(python, "-c", snippet(t, "docs/tools.md", "## Python", "python")); got != "717000\nKeyError: 'Atlantis'\n\n" {
		t.Errorf("the example of tools printed %q", got)
	}
	const start = "import sealbox\nclient = sealbox.Client()\n"
	if got := u.run(python, "-c", start+snippet(t, "docs/sdks.md", "## Variables, pauses and copies", "python")); got != "[3, 4, 5]\n[3, 4, 5]\nTrue\n" {
		t.Errorf("the example of copies printed %q", got)
	}
	if got := u.run(python, "-c", start+snippet(t, "docs/sdks.md", "## Commands and ports", "python")); !strings.HasPrefix(got, "0 hello\nhello\nhttp://") {
		t.Errorf("the example of commands printed %q", got)
	}
	if got := u.run(python, "-c", snippet(t, "docs/grading.md", "# Grading", "python")); got != "passed\n1 2 {'line': 1, 'expected': '9', 'got': '6'}\n" {
		t.Errorf("the example of grading printed %q", got)
	}
	if got := u.run(python, "-c", snippet(t, "README.md", "## Serve agents", "python")); got != "2\n\n" {
		t.Errorf("the example in the README printed %q", got)
	}
}

func TestTypeScriptSDK(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "npm")
	u, source := newUser(t).ofServer(), filepath.Join(testkit.Root(), "sdk/typescript")
	tsc := source + "/node_modules/.bin/tsc"
	if _, err := os.Stat(source + "/node_modules/modern-tar"); err != nil {
		testkit.Missing(t, "packages are missing: run `npm ci` in sdk/typescript")
	}
	u.env = append(u.env, "npm_config_offline=true", "npm_config_audit=false", "npm_config_update_notifier=false",
		"npm_config_cache="+u.dir+"/.npm", "SOURCE="+source)
	u.write("package.json", `{"type": "module"}`)
	u.run("sh", "-ec", `
		mkdir source
		(cd "$SOURCE" && cp -R src package.json tsconfig.json README.md LICENSE "$OLDPWD/source")
		(cd source && ln -s "$SOURCE/node_modules" . && npm pack --pack-destination ..)
		rm -r source
		tar -czf modern-tar.tgz -C "$SOURCE/node_modules" modern-tar
		npm install ./modern-tar.tgz ./sealbox-sdk-*.tgz
		cp "$SOURCE"/test/*.js "$SOURCE/../../receipt/testdata/vectors.json" .`)

	u.run("node", "--test", "vectors.test.js", "server.test.js", "process.test.js", "grading.test.js", "tools.test.js")
	testToolLies(t, func(urls ...string) string { return u.run("node", append([]string{"call-tool.js"}, urls...)...) })
	u.write("tools.js", snippet(t, "docs/tools.md", "## TypeScript", "js"))
	if got := u.run("node", "tools.js"); got != "3 A\n\n" {
		t.Errorf("the example of tools printed %q", got)
	}
	testLies(t, scriptedExec(u, "node", "exec.js"))
	sdk{move: scripted(u, "node", "move.js"), onlyUTF8: true, timeGrain: 10 * time.Microsecond}.test(t)
	u.write("example.js", snippet(t, "docs/sdks.md", "## TypeScript", "js"))
	if got := u.run("node", "example.js"); got != documented {
		t.Errorf("the example in the docs printed %q", got)
	}
	u.write("typed.ts", `import { Client } from "@sealbox/sdk";
		export const stdout: string = (await new Client().run("1")).stdout;
		// @ts-expect-error
		await new Client().run("1", { language: "cobol" });`)
	u.run(tsc, "--noEmit", "--strict", "--module", "nodenext", "--target", "es2022", "--skipDefaultLibCheck", "typed.ts")
}
