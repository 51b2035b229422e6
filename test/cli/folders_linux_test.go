package cli_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Every SDK is held to the same cases of moving folders.

// A move is "upload" or "download", between a local folder and the folder "/tmp/a b" of a sandbox.
type move struct{ verb, sandbox, local string }

const movedFolder = "/tmp/a b"

// An sdk makes moves with a server, and returns a line for each: "ok", with any names that it skipped, or the error.
type sdk struct {
	move       func(url, token string, moves ...move) []string
	onlyUTF8   bool
	timeGrain  time.Duration
	noLinkTime bool
}

// scripted runs a program that takes each move as three arguments.
func scripted(u *user, command ...string) func(string, string, ...move) []string {
	return func(url, token string, moves ...move) []string {
		args := append([]string{"SEALBOX_URL=" + url, "SEALBOX_TOKEN=" + token}, command...)
		for _, m := range moves {
			args = append(args, m.verb, m.sandbox, m.local)
		}
		return strings.Split(strings.TrimSpace(u.run("env", args...)), "\n")
	}
}

func TestGoClientMovesFolders(t *testing.T) {
	t.Parallel()
	keys := testkit.Must(receipt.ParseKeys(server(t).PublicKey))
	sdk{noLinkTime: true, move: func(url, token string, moves ...move) (lines []string) {
		c := testkit.Must(client.New(url, client.Options{Token: token, Keys: keys}))
		for _, m := range moves {
			var err error
			sent := new(client.Uploaded)
			if m.verb == "upload" {
				sent, err = c.UploadDir(t.Context(), m.sandbox, m.local, movedFolder)
			} else {
				err = c.DownloadDir(t.Context(), m.sandbox, m.local, movedFolder)
			}
			if err != nil {
				lines = append(lines, err.Error())
			} else {
				lines = append(lines, strings.Join(append([]string{"ok"}, sent.Skipped...), " "))
			}
		}
		return lines
	}}.test(t)
}

func (s sdk) test(t *testing.T) {
	t.Run("round trip", s.roundTrip)
	t.Run("hostile archives", s.hostileArchives)
}

// listing describes all that a move must keep of what is below a folder.
func (s sdk) listing(dir string) string {
	var lines []string
	testkit.Must(0, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		line := fmt.Sprintf("%q %v", path[len(dir):], info.Mode())
		if info.Mode().IsRegular() {
			line += fmt.Sprintf(" %.12s, %d names", receipt.Digest(testkit.Must(os.ReadFile(path))), info.Sys().(*syscall.Stat_t).Nlink)
		}
		target, _ := os.Readlink(path)
		if target == "" || !s.noLinkTime {
			line += " " + info.ModTime().Round(s.timeGrain).Format(time.RFC3339Nano)
		}
		lines = append(lines, line+" "+target)
		return nil
	}))
	return strings.Join(lines, "\n")
}

func (s sdk) roundTrip(t *testing.T) {
	u := newUser(t)
	c, token := newClient(t)
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+rwx", u.dir).Run() })
	u.run("sh", "-ec", `
		mkdir -p sent/empty sent/locked; cd sent
		python3 -m venv --without-pip .venv
		long=$(printf 'é%.0s' $(seq 100))/$(printf 'x%.0s' $(seq 200)); mkdir -p "$long"; echo deep > "$long/file"; ln -s "$long/file" far
		head -c 3000000 /dev/urandom > large; ln large twin; : > 'a b?#%.txt'
		echo secret > locked/key; chmod 600 locked/key; chmod 555 locked
		printf '#!/bin/sh\necho ran\n' > tool; chmod 755 tool; ln -s /nowhere dangling
		mkfifo pipe`)
	if !s.onlyUTF8 {
		u.write("sent/odd\xff", "odd")
	}
	u.run("find", "sent", "-exec", "touch", "-h", "-d", "2020-02-03 04:05:06.123451789", "{}", "+")
	id := testkit.Must(c.CreateSandbox(t.Context(), client.SandboxRequest{})).ID
	sent, got := u.dir+"/sent", u.dir+"/new/got"
	lines := s.move(server(t).URL, token, move{"upload", id, sent}, move{"download", id, got}, move{"download", id, got},
		move{"upload", id, u.dir + "/absent"}, move{"upload", "none", sent}, move{"download", "none", got})
	for i, want := range []string{"ok pipe", "ok", "ok", "o such file", "not_found", "not_found"} {
		if !strings.Contains(lines[i], want) || i < 3 && lines[i] != want {
			t.Errorf("move %d gave %q, want %q", i, lines[i], want)
		}
	}
	testkit.Check(t, os.Remove(sent+"/pipe"))
	if want, got := s.listing(sent), s.listing(got); got != want {
		t.Errorf("sent\n%s\nand got\n%s", want, got)
	}
	if run := testkit.Must(c.RunIn(t.Context(), id, client.Request{Language: client.Bash, Cwd: movedFolder, Code: "./tool; cat far; .venv/bin/python -c 'print(1)'"})); run.Stdout != "ran\ndeep\n1\n" {
		t.Errorf("in the sandbox: %s", run.JSON)
	}
}

// archiveOf makes a tar of "folder/", "file", "link->target", "hard=>target" and "fifo|", all setuid and setgid.
func archiveOf(entries string) []byte {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for entry := range strings.FieldsSeq(entries) {
		header := &tar.Header{Name: entry, Mode: 0o6755, ModTime: time.Unix(1e9, 0)}
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, name, target
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeLink, name, target
		} else if strings.HasSuffix(entry, "|") {
			header.Typeflag = tar.TypeFifo
		} else if !strings.HasSuffix(entry, "/") {
			header.Size = 5
		}
		testkit.Must(0, writer.WriteHeader(header))
		testkit.Must(io.WriteString(writer, "guest"[:header.Size]))
	}
	testkit.Must(0, writer.Close())
	return buffer.Bytes()
}

func (s sdk) hostileArchives(t *testing.T) {
	// Each destination stands beside a folder OUT, which holds "victim". It
	// already has the links old-folder, old-file and old-hard that lead there.
	cases := []struct {
		entries string
		cut     int // bytes that are missing from its end
		climbs  bool
		ok      bool
	}{
		{entries: "../out/victim", climbs: true}, {entries: "a/ a/../../out/new", climbs: true},
		{entries: "OUT/victim", climbs: true}, {entries: "../", climbs: true},
		{entries: "link->OUT link/victim"}, {entries: "link->../out link/new/"}, {entries: "a->. a/b->.. b/out/victim"},
		{entries: "a/ b->a b/c"}, {entries: "old-folder/victim"}, {entries: "old-folder/new->x"}, {entries: "a/ a->OUT a/victim"},
		{entries: "hard=>../out/victim"}, {entries: "hard=>OUT/victim"}, {entries: "hard=>old-folder/victim"},
		{entries: "hard=>old-hard"}, {entries: "a a->OUT/victim hard=>a"}, {entries: "fifo|"},
		{entries: "a b", cut: 2048}, {entries: "a old-file", cut: 1534},
		{entries: "old-file old-hard", ok: true}, {entries: "old-folder/ old-folder/victim", ok: true},
		{entries: "link->OUT/victim link", ok: true}, {entries: "link->OUT link/", ok: true},
		{entries: "./ bin/ bin/python->OUT/victim bin/tool again=>bin/tool", ok: true},
	}
	var moves []move
	var before []string
	archives := map[string][]byte{}
	for i, c := range cases {
		dir := t.TempDir()
		out, to := dir+"/out", dir+"/to"
		testkit.Check(t, errors.Join(os.Mkdir(out, 0o750), os.Mkdir(to, 0o750), os.WriteFile(out+"/victim", []byte("mine"), 0o640),
			os.Symlink(out, to+"/old-folder"), os.Symlink(out+"/victim", to+"/old-file"), os.Link(out+"/victim", to+"/old-hard")))
		archive := archiveOf(strings.ReplaceAll(c.entries, "OUT", out))
		archives[fmt.Sprintf("/api/v1/sandboxes/s%d/archive", i)] = archive[:len(archive)-c.cut]
		moves, before = append(moves, move{"download", fmt.Sprint("s", i), to}), append(before, outside(to))
	}
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.Method == http.MethodPut {
			fmt.Fprintf(w, `{"entries": 0, "size": 0, "sha256": %q}`, receipt.Digest(nil))
		} else if _, _ = w.Write(archives[r.URL.Path]); strings.Contains(r.URL.Path, "/broken/") {
			_, _ = w.Write(archiveOf("a b")[:1024])
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
	}))
	defer mock.Close()

	lines := s.move(mock.URL, "t", append(moves, move{"upload", "liar", t.TempDir()}, move{"download", "broken", t.TempDir()})...)
	for i, c := range cases {
		to := moves[i].local
		if after := outside(to); (lines[i] == "ok") != c.ok || after != before[i] {
			t.Errorf("%s: gave %q, and outside\n%s\nbecame\n%s", c.entries, lines[i], before[i], after)
		}
		if c.climbs && !strings.Contains(lines[i], "leaves the folder") {
			t.Errorf("%s: gave %q", c.entries, lines[i])
		}
		victim := testkit.Must(os.Stat(to + "/../out/victim"))
		testkit.Check(t, filepath.Walk(to, func(path string, info fs.FileInfo, err error) error {
			if err == nil && (info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeNamedPipe) != 0 || strings.HasPrefix(info.Name(), ".sealbox") ||
				os.SameFile(info, victim) && info.Name() != "old-hard") {
				t.Errorf("%s: left %s as %v", c.entries, path, info.Mode())
			}
			return err
		}))
	}
	if venv := moves[len(cases)-1].local; testkit.Must(os.Readlink(venv+"/bin/python")) != filepath.Dir(venv)+"/out/victim" {
		t.Error("the link that leads outside was not kept")
	}
	if lied, broken := lines[len(cases)], lines[len(cases)+1]; !strings.Contains(lied, "sent") || broken == "ok" {
		t.Errorf("a wrong digest gave %q, and a broken answer %q", lied, broken)
	}
}

// outside describes all that stands beside a folder, and the folder's own mode.
func outside(folder string) (text string) {
	testkit.Must(0, filepath.Walk(filepath.Dir(folder), func(path string, info fs.FileInfo, err error) error {
		if path == folder {
			text += info.Mode().String()
			return filepath.SkipDir
		}
		content, _ := os.ReadFile(path)
		text += fmt.Sprintln(path, info.Mode(), info.ModTime(), string(content))
		return err
	}))
	return text
}
