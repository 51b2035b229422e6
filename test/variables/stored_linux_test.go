package variables_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// Each N.txt in testdata/stored has three cells: one makes files, one makes variables, and one prints them.
// N.layer is those variables as an earlier sealbox saved them, and as users' disks have them. Never make it again:
// for a new way to rebuild objects, add a text with the next number, and this test writes its layer.
const (
	writeLayer = `
import json, sys
def write_layer():
    parts = []
    keys, lost = sys.modules['_sealbox.saved'].save({'': globals()}, parts.append, sandbox='', room=1 << 20, seconds=60, whole=True)
    assert not lost, lost
    with open('layer', 'wb') as file: file.write(json.dumps([sys.version_info[:2], keys]).encode() + b'\n' + b''.join(parts))
globals().pop('write_layer')()`

	// It prints the Python that saved the layer, if that is another, and else the names that the layer has.
	loadLayer = `
def load_layer():
    import io, json, sys
    from unittest import mock
    head, _, layer = open('layer', 'rb').read().partition(b'\n')
    python, keys = json.loads(head)
    if tuple(python) != sys.version_info[:2]:
        return print(json.dumps({'python': '%d.%d' % tuple(python)}))
    saved = sys.modules['_sealbox.saved']
    __import__('_sealbox.saved.modules')
    with mock.patch.object(saved.modules, 'find', wraps=saved.modules.find) as find:
        lost = saved.load([(keys, len(layer), io.BytesIO(layer).readinto)], lambda _: globals(), sandbox='')
    assert not lost, lost
    print(json.dumps({'names': ['.'.join(call.args) for call in find.call_args_list]}))
load_layer()`
)

func TestVariablesThatWereStoredEarlierStillLoad(t *testing.T) {
	t.Parallel()
	c := preloading(t)
	newInterpreter := func() func(string, ...client.InputFile) *client.Execution {
		_, run := open(t, c, client.SandboxRequest{State: client.StateMemory})
		return func(code string, files ...client.InputFile) *client.Execution {
			result := run(client.Request{Code: code, Files: files})
			if result.Status != client.StatusOK {
				t.Fatalf("%s: %s", result.Status, shown(result))
			}
			return result
		}
	}
	var named []string
	for _, text := range testkit.Must(filepath.Glob("testdata/stored/*.txt")) {
		cells, path := strings.Split(string(testkit.Must(os.ReadFile(text))), "\n---\n"), strings.TrimSuffix(text, "txt")+"layer"
		straight, loading := newInterpreter(), newInterpreter()
		layer, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			straight(cells[0] + "\n" + cells[1])
			testkit.Check(t, os.WriteFile(path, straight(writeLayer).Files[0].Content, 0o644))
			t.Fatalf("%s was missing, and is now written", path)
		}
		loading(cells[0])
		var loaded struct {
			Python string
			Names  []string
		}
		testkit.Check(t, json.Unmarshal([]byte(loading(loadLayer, client.InputFile{Path: "layer", ContentBase64: layer}).Stdout), &loaded))
		if loaded.Python != "" {
			testkit.Missing(t, "SEALBOX_TEST_DATA_PYTHON is not Python %s", loaded.Python)
		}
		straight(cells[0] + "\n" + cells[1])
		if got, want := shown(loading(cells[2])), shown(straight(cells[2])); got != want {
			t.Errorf("%s printed\n%s\nwant\n%s", path, got, want)
		}
		named = append(named, loaded.Names...)
	}
	for _, name := range rebuilders() {
		if !slices.Contains(named, name) {
			t.Errorf("no stored layer names %s: add one that does", name)
		}
	}
}

// rebuilders lists the functions of the saved form that it hands to pickle, to be called at a load.
func rebuilders() (names []string) {
	const handed = `(return |else \(|, \(|Call\(|made_then_filled\((.*, )?)`
	sources := map[string]string{}
	for _, file := range testkit.Must(filepath.Glob(testkit.Root() + "/internal/inside/runner/python/_sealbox/saved/*.py")) {
		sources[strings.TrimSuffix(filepath.Base(file), ".py")] = string(testkit.Must(os.ReadFile(file)))
	}
	all := strings.Join(slices.Collect(maps.Values(sources)), "")
	for module, source := range sources {
		for _, defined := range regexp.MustCompile(`(?m)^def (\w+)`).FindAllStringSubmatch(source, -1) {
			name := module + "." + defined[1]
			if regexp.MustCompile(handed+defined[1]+",").MatchString(source) || regexp.MustCompile(handed+name+",").MatchString(all) {
				names = append(names, "_sealbox.saved."+name)
			}
		}
	}
	return names
}
