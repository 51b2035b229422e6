package cli_test

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"errors"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestScriptsAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	u := newUser(t).ofServer()
	for name, script := range map[string]string{
		"bom.py":          "\ufeffprint('é')\n",
		"crlf.py":         "#!/usr/bin/env python3\r\nprint(repr('''a\r\nb'''))\r\nif 1:\r\n\tprint(1 + \\\r\n2)\r\n",
		"cr.py":           "print(1)\rprint(2)\r",
		"latin.py":        "# -*- coding: latin-1 -*-\nprint('\xe9')\n",
		"sjis.py":         "#!/usr/bin/python3\r\n# coding=shift_jis\r\nprint('\x93\xfa\x96\x7b')",
		"no coding.py":    "print('\xe9')\n",
		"utf16.py":        "\xff\xfep\x00a\x00s\x00s\x00",
		"mon résumé 1.py": "import os, sys\nprint(os.path.basename(__file__), os.path.basename(sys.argv[0]))\nsys.exit(4)",
		"empty":           "",
		"bytes.py":        "import sys\nsys.stdout.buffer.write(bytes(range(256)))\n",
	} {
		u.write(name, script)
		want := u.try(testkit.Python(t), "-X", "utf8", name)
		for _, where := range [][]string{{"run"}, {"run", "--server", server(t).URL}} {
			got := u.try("sealbox", append(where, name)...)
			if got.stdout != want.stdout || got.code != want.code || (got.stderr == "") != (want.stderr == "") {
				t.Errorf("%s %s: got %#v, but python3 gives %#v", where, name, got, want)
			}
		}
	}
}

// The code never ends by itself, so its first line can only have been streamed.
func TestOutputStreamsAndSignalsEndTheCall(t *testing.T) {
	t.Parallel()
	u := newUser(t).ofServer()
	for _, where := range [][]string{{"run"}, {"run", "--server", server(t).URL}} {
		for signal, want := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143} {
			cmd := u.command("sealbox", append(where, "--timeout", "2m", "-c", "import time; print('waiting'); time.sleep(600)")...)
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			stdout := testkit.Must(cmd.StdoutPipe())
			testkit.Check(t, cmd.Start())
			if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "waiting\n" {
				t.Fatalf("%s: got %q, %v", where, line, err)
			}
			testkit.Check(t, syscall.Kill(-cmd.Process.Pid, signal)) // a terminal signals the whole group
			_, _ = io.Copy(io.Discard, stdout)
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != want {
				t.Errorf("%s after %v: %v, want exit code %d", where, signal, err, want)
			}
		}
	}
}

func TestCtrlCStillGivesAReceipt(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	var stdout strings.Builder
	mark := rand.Text()[:15]
	cmd := u.command("sealbox", "run", "--json", "--timeout", "2m", "-c",
		"import ctypes, time; ctypes.CDLL(None).prctl(15, b'"+mark+"'); time.sleep(600)") // it names its process
	cmd.Stdout = &stdout
	testkit.Check(t, cmd.Start())
	testkit.Eventually(t, func() error {
		for _, file := range testkit.Must(filepath.Glob("/proc/[0-9]*/comm")) {
			if name, _ := os.ReadFile(file); string(name) == mark+"\n" {
				return nil
			}
		}
		return errors.New("the code has not started")
	})
	testkit.Check(t, cmd.Process.Signal(os.Interrupt))
	testkit.Check(t, cmd.Wait())
	u.write("result.json", stdout.String())
	if got := u.run("sealbox", "verify", "result.json"); !strings.Contains(got, "status   cancelled") {
		t.Errorf("got %s", got)
	}
}

func TestOutputThatCannotBeWrittenIsAFailure(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	for _, flags := range []string{"", "--json"} {
		got := u.try("sh", "-c", "sealbox run "+flags+" -c 'print(1)' > /dev/full")
		if got.code != 125 || !strings.Contains(got.stderr, "no space left") {
			t.Errorf("got %#v", got)
		}
	}
}

func TestFiguresAreSaved(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	got := u.try("sealbox", "run", "--python", testkit.DataPython(t), "--timeout", "3m", "--out", "out", "--json", "-c",
		"import matplotlib.pyplot as plt\nopen('figure-1.png', 'w').write('mine')\nplt.plot([1, 3, 2])\nplt.show()")
	var res client.Result
	if err := json.Unmarshal([]byte(got.stdout), &res); err != nil || res.Status != client.StatusOK {
		t.Fatalf("got %#v", got)
	}
	figure, err := png.Decode(strings.NewReader(u.read("out/figure-2.png")))
	if err != nil || figure.Bounds().Dx() < 300 || u.read("out/figure-1.png") != "mine" || strings.Count(got.stderr, "saved out/figure-") != 2 {
		t.Errorf("got %v\n%s", err, got.stderr)
	}
}

func TestReadme(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	testkit.Check(t, os.Symlink(filepath.Join(testkit.Root(), "examples"), filepath.Join(u.dir, "examples")))
	first := strings.Replace(snippet(t, "README.md", "# sealbox", "sh"), "go run ./cmd/", "", 1)
	if got := u.run("sh", "-ec", first); got != "Hello from a sandbox.\nMy files: []\nMy network: ['lo']\n" {
		t.Errorf("got %q", got)
	}
	if got := u.run("sh", "-ec", snippet(t, "README.md", "## Check a result", "sh")); !strings.Contains(got, "demands met: code, nonce, fresh") {
		t.Errorf("got %q", got)
	}
}

func TestReceiptFieldsAreDocumented(t *testing.T) {
	page := string(testkit.Must(os.ReadFile(filepath.Join(testkit.Root(), "docs/receipts.md"))))
	source := testkit.Must(os.ReadFile(filepath.Join(testkit.Root(), "receipt/receipt.go")))
	predicate, _, _ := strings.Cut(string(source), "type Limits struct")
	for _, tag := range regexp.MustCompile(`json:"(\w+)`).FindAllStringSubmatch(predicate, -1) {
		if !strings.Contains(page, "`"+tag[1]+"`") {
			t.Errorf("docs/receipts.md lacks %s", tag[1])
		}
	}
}
