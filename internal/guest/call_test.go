package guest

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestPythonReadsACall(t *testing.T) {
	call := Call{
		Code: []byte("\xff\x00"), Name: "é.py", Language: Bash, Rollback: true, Stdin: []byte("in"),
		Variables: map[string]string{"B": "x=y", "A": ""}, Argv: []string{"", "-v"},
		Cwd: "/tmp", Inputs: []string{"/workspace/a"}, Shared: true, Context: &Context{Name: "c", Folder: "/f", Reset: true},
	}
	python := exec.CommandContext(t.Context(), testkit.Python(t), "-B", "-X", "utf8", "-c", `import sys
sys.path += "../inside/zygote", "../inside/runner/python"
from _sealbox.call import Call
read = sys.stdin.buffer.read
c = Call(read(int.from_bytes(read(4), "little")), None)
print(c.code, c.name, c.bash, c.cell, c.rollback, c.cpus, c.variables, c.argv, c.cwd, c.inputs, c.shared)
print(c.context, c.context_folder, c.context_reset, read())`)
	python.Stdin = bytes.NewReader(call.Encode())
	got, err := python.CombinedOutput()
	want := `b'\xff\x00' é.py True False True 1 {'A': '', 'B': 'x=y'} ['', '-v'] /tmp ['/workspace/a'] True` + "\nc /f True b'in'\n"
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestCheckVariables(t *testing.T) {
	for _, pair := range []string{
		"API_KEY=x", "TZ=Asia/Tokyo", "PATH=/bin", "ENV=production", "PYTHON=3", "PYTHON_VERSION=3.12", "LDAP_URL=x",
		"PYTHONUNBUFFERED=1", "PYTHONIOENCODING=UTF-8", "LANG=de_DE.utf8@euro", "LC_ALL=C", "MPLBACKEND=svg", "OMP_NUM_THREADS=2",
	} {
		name, value, _ := strings.Cut(pair, "=")
		if err := CheckVariables(Python, map[string]string{name: value}); err != nil {
			t.Errorf("%s: %v", pair, err)
		}
	}
	for pair, reason := range map[string]string{
		"PYTHONPATH=.": loadsCode, "LD_PRELOAD=a.so": loadsCode, "BASH_ENV=a": loadsCode, "BASH_FUNC_ls%%=() { :; }": loadsCode,
		"MPLBACKEND=Module://a": loadsCode, "PYTHONHASHSEED=0": tooLate, "PYTHONOPTIMIZE=1": tooLate, "PYTHON_GIL=0": tooLate,
		"PYTHONIOENCODING=latin-1": tooLate, "PYTHONUTF8=0": tooLate, "NPY_PROMOTION_STATE=weak": tooLate,
		"LANG=ja_JP.eucJP": "UTF-8", "=x": "empty", "A=\x00": "NUL", "A=" + strings.Repeat("x", maxVariable): "128 KiB",
	} {
		name, value, _ := strings.Cut(pair, "=")
		err := CheckVariables(Python, map[string]string{"FINE": "1", name: value})
		if err == nil || !strings.Contains(err.Error(), `"`+name+`"`) || !strings.Contains(err.Error(), reason) {
			t.Errorf("%.40s: %v", pair, err)
		}
	}
}

func TestCheckVariablesForBash(t *testing.T) {
	for pair, accepted := range map[string]bool{
		"PYTHONPATH=src": true, "PYTHONHASHSEED=0": true, "PYTHONIOENCODING=latin-1": true, "PYTEST_PLUGINS=a": true,
		"MPLBACKEND=module://a": true, "NPY_PROMOTION_STATE=weak": true, "NODE_OPTIONS=-r a": true, "LANG=ja_JP.eucJP": true,
		"LD_PRELOAD=a.so": false, "GCONV_PATH=.": false, "BASH_ENV=a": false, "BASH_FUNC_ls%%=() { :; }": false,
		"SHELLOPTS=xtrace": false, "PS4=$(a)": false, "=x": false, "A=\x00": false,
	} {
		name, value, _ := strings.Cut(pair, "=")
		if err := CheckVariables(Bash, map[string]string{name: value}); (err == nil) != accepted {
			t.Errorf("%s: %v", pair, err)
		}
	}
}

func TestAScriptGetsTheZygoteThatHasItsImports(t *testing.T) {
	for code, want := range map[string]Zygote{
		"import pandas as pd":                        ZygoteLibraries,
		"from matplotlib.pyplot import plot":         ZygoteLibraries,
		"import os,numpy":                            ZygoteLibraries,
		"import re, seaborn":                         ZygoteLibraries,
		"from typing import List":                    ZygoteStandard,
		"import sys, math":                           ZygoteBare,
		"print(1+1)":                                 ZygoteBare,
		"print('pandas eat bamboo')":                 ZygoteBare,
		"import numpy_financial, red_pandas":         ZygoteBare,
		"import sys, numpy; print(len(sys.modules))": ZygoteBare,
		"import sys, json; print(len(sys.modules))":  ZygoteBare,
	} {
		if got := (Call{Code: []byte(code)}).Zygote(DefaultPreload(), StandardModules()); got != want {
			t.Errorf("%s: %v", code, got)
		}
	}
	call := Call{Code: []byte("import seaborn, numpy, json")}
	if call.Zygote(nil, nil) != ZygoteBare || call.Zygote([]string{"sympy", ""}, nil) != ZygoteBare {
		t.Error("wants a zygote that has nothing for it")
	}
}
