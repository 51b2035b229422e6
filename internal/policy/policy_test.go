package policy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/sealbox-dev/sealbox/receipt"
)

const example = "../../examples/policy/policy.toml"

func file(path, content string) File {
	return File{Path: path, Size: int64(len(content)), SHA256: receipt.Digest([]byte(content)), Open: func() (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(content)), nil
	}}
}

func mustParse(t *testing.T, text string) *Policy {
	t.Helper()
	policy, err := Parse("p.toml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func denying(expression string) string { return "[rules.r]\ndeny = '''" + expression + "'''\n" }

func TestExampleHoweverItIsSaved(t *testing.T) {
	clean, err := os.ReadFile(example)
	if err != nil {
		t.Fatal(err)
	}
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(string(clean))
	if err != nil {
		t.Fatal(err)
	}
	const key = "-----BEGIN EC PRIVATE KEY-----"
	cases := []struct {
		in   Input
		rule string
	}{
		{Input{Code: "print('import ctypes')"}, ""},
		{Input{Code: "from ctypes.util import find_library"}, "no-native-calls"},
		{Input{Code: "import subprocess", Tenant: "acme"}, ""},
		{Input{Code: "import subprocess", Tenant: "trial-7"}, "no-shell-for-trials"},
		{Input{Code: "import ctypes", Language: "bash", Tenant: "trial-7"}, "no-shell-for-trials"},
		{Input{Stdin: []byte("\xff" + key)}, "no-private-keys"},
		{Input{Kind: KindUpload, Files: []File{file("a", "x"), file("b", key)}}, "no-private-keys"},
		{Input{Env: map[string]string{"DB_PASSWORD": "x"}}, "no-secret-variables"},
		{Input{Files: []File{file("lib/a.SO", "")}}, "no-programs"},
		{Input{Code: "import ctypes", Files: []File{file("a.so", "")}}, "no-native-calls"},
	}
	for name, text := range map[string]string{
		"clean":        string(clean),
		"BOM and CRLF": "\uFEFF" + strings.ReplaceAll(string(clean), "\n", "\r\n"),
		"UTF-16":       wide,
	} {
		policy := mustParse(t, text)
		for _, c := range cases {
			got := policy.Judge(t.Context(), c.in)
			if got.Allowed != (c.rule == "") || got.Rule != c.rule || got.Failed || got.Digest != receipt.Digest([]byte(text)) {
				t.Errorf("%s: %+v gave %+v, want the rule %q", name, c.in, got, c.rule)
			}
		}
	}
}

func TestEveryVariableReachesRules(t *testing.T) {
	in := Input{
		Language: "python", Code: "import a.b", Stdin: []byte("in"), Env: map[string]string{"K": "v"}, Files: []File{file("d/f", "text")},
		Tenant: "t", Subject: "s", State: "memory", Environment: "e",
	}
	for _, expression := range []string{
		`kind == "execution"`, `language == "python"`, `code == "import a.b"`, `imports == ["a", "a.b"]`, `stdin == "in"`,
		`stdin_size == 2`, `env == {"K": "v"}`, `files[0].path == "d/f"`, `files[0].size == 4`, `files[0].text() == "text"`,
		`files[0].sha256 == "` + in.Files[0].SHA256 + `"`, `tenant == "t"`, `subject == "s"`, `state == "memory"`, `environment == "e"`,
		`sets.intersects(imports, ["a"])`,
	} {
		if got := mustParse(t, denying(expression)).Judge(t.Context(), in); got.Allowed || got.Failed {
			t.Errorf("%s gave %+v", expression, got)
		}
		if got := mustParse(t, denying("!("+expression+")")).Judge(t.Context(), in); !got.Allowed {
			t.Errorf("!(%s) gave %+v", expression, got)
		}
	}
}

func TestRuleThatCannotDecideRefuses(t *testing.T) {
	unreadable := File{Size: 1, Open: func() (io.ReadCloser, error) { return nil, errors.New("/srv/blobs is gone") }}
	short := file("a", "x")
	short.Size = 2
	large := strings.Repeat("a", maxText/2+1)
	for name, c := range map[string]struct {
		expression, message string
		in                  Input
	}{
		"missing key":     {`env["X"] == "1"`, "could not be evaluated", Input{}},
		"unreadable file": {`files[0].text() == "y"`, "could not be evaluated", Input{Files: []File{unreadable}}},
		"short file":      {`files[0].text() == "y"`, "could not be evaluated", Input{Files: []File{short}}},
		"large stdin":     {`stdin.contains("b")`, "at most 32 MiB", Input{Stdin: make([]byte, maxText+1)}},
		"large files":     {`files.exists(f, f.text() == "b")`, "at most 32 MiB", Input{Files: []File{file("a", large), file("b", large)}}},
		"costly":          {`code.contains(stdin)`, "could not be evaluated", Input{Code: large[:1<<20], Stdin: []byte(large[:1<<20] + "b")}},
	} {
		got := mustParse(t, denying(c.expression)).Judge(t.Context(), c.in)
		if got.Allowed || !got.Failed || got.Rule != "r" || !strings.Contains(got.Reason(), c.message) || strings.Contains(got.Reason(), "/srv") {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestEndlessRuleStopsWithItsContext(t *testing.T) {
	files := make([]File, 2000)
	policy := mustParse(t, denying(`files.exists(a, files.exists(b, files.exists(c, c.size > 0)))`))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if got := policy.Judge(ctx, Input{Files: files}); got.Allowed || !got.Failed {
		t.Errorf("%+v", got)
	}
}

func TestBadFileIsRefusedWithItsLine(t *testing.T) {
	const good = "# first\n[rules.a]\ndeny = 'false'\n"
	for text, want := range map[string]string{
		"":                             "p.toml: the policy has no",
		"# nothing\n[rules]\n":         "p.toml: the policy has no",
		good + "[rules.b\n":            "p.toml:4: not valid TOML",
		good + "[rules.a]\n":           "p.toml:4: not valid TOML",
		good + "mesage = 'x'\n":        `p.toml:4: unknown key "mesage"`,
		good + "message = 3\n":         "p.toml:4: message must be a string",
		good + "[rule.b]\ndeny='true'": `p.toml:4: unknown key "rule"`,
		good + "[rules.b]\n":           `p.toml:4: the rule "b" needs deny`,
		good + "[rules.webhook]\n":     `p.toml:4: a rule cannot be named`,
		"\n[[rules]]\ndeny = 'true'":   "p.toml:2: write each rule under a heading",
		"\nversion = 2\n" + good:       "p.toml:2: this sealbox reads",

		good + "[rules.b]\ndeny = 'cod == 1'\n[rules.c]\ndeny = 'true'":         `p.toml:5: rule "b": undeclared reference to 'cod'`,
		good + "[rules.b]\ndeny = 'code'":                                       `p.toml:5: rule "b": deny must be true or false`,
		good + "[rules.b]\ndeny = 'code.matches(\"(\")'":                        `p.toml:5: rule "b": invalid matches argument`,
		good + "[rules.b]\ndeny = '''\ntrue &&\nfiles[0].name == 1 &&\ntrue'''": `p.toml:7: rule "b": undefined field 'name'`,
		good + "[rules.b]\ndeny = '''true &&\n?\n'''":                           `p.toml:6: rule "b": Syntax error`,

		good + "[webhook]\n":                                        "p.toml:4: the webhook needs a url",
		good + "[webhook]\nurl = 'file:///x'":                       "p.toml:5: the webhook needs a url",
		good + "[webhook]\nurl = 'http://a'\ntimeout = '0s'":        "p.toml:6: timeout must be",
		good + "[webhook]\nurl = 'http://a'\ntoken_env = 'NO_SUCH'": `p.toml:6: the variable "NO_SUCH"`,
		strings.Repeat("#", maxFileSize+1):                          "p.toml: a policy may be at most",
	} {
		for _, saved := range []string{text, "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")} {
			if _, err := Parse("p.toml", []byte(saved)); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "\n") {
				t.Errorf("%.200q:\n got %v\nwant %s", saved, err, want)
			}
		}
	}
}

func TestSourceFollowsItsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.toml")
	tick := time.Now()
	save := func(text string) {
		t.Helper()
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), os.Chtimes(path, tick, tick)); err != nil {
			t.Fatal(err)
		}
	}
	save(denying(`code == "a"`))
	var log bytes.Buffer
	source, err := Open(path, slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	refusesOnly := func(refused string) {
		t.Helper()
		for _, code := range []string{"a", "b", "c"} {
			got := source.Judge(t.Context(), Input{Code: code})
			if got.Allowed == (code == refused) || got.Digest != receipt.Digest([]byte(denying(`code == "`+refused+`"`))) {
				t.Errorf("with %q to be refused, %q gave %+v", refused, code, got)
			}
		}
	}
	refusesOnly("a")
	tick = time.Now().Add(time.Second)
	save(denying(`code == "c"`))
	refusesOnly("c")
	save(denying(`code == "b"`)) // the same size and time
	refusesOnly("b")

	save("")
	refusesOnly("b")
	save(denying("code =="))
	refusesOnly("b")
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	refusesOnly("b")
	if got := log.String(); strings.Count(got, "level=ERROR") != 3 || !strings.Contains(got, "policy.toml:2:") {
		t.Errorf("each fault should be logged once, with its line:\n%s", got)
	}

	for _, code := range []string{"c", "a"} {
		tick = tick.Add(-time.Hour)
		save(denying(`code == "` + code + `"`))
		refusesOnly(code)
	}
}

func TestNoPolicyAllows(t *testing.T) {
	source, err := Open("", nil)
	if got := source.Judge(t.Context(), Input{}); err != nil || !got.Allowed || got.Digest != "" {
		t.Errorf("%+v, %v", got, err)
	}
	if _, err := Open(filepath.Join(t.TempDir(), "absent"), nil); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{denying("true"), "rules.a.deny = 'x'", "rules = {a = {deny = \"\\n\\n?\"}}", "[a.b.c]", "rules = 1", "\xff\xfe["} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		var located *Error
		if _, err := Parse("p", content); err != nil && (!errors.As(err, &located) || located.Line > len(content)+1) {
			t.Errorf("%#v", err)
		}
	})
}

func BenchmarkExample(b *testing.B) {
	source, err := Open(example, nil)
	if err != nil {
		b.Fatal(err)
	}
	in := Input{Code: "import pandas as pd\nprint(pd.Series([1, 2]).sum())\n"}
	for b.Loop() {
		if !source.Judge(b.Context(), in).Allowed {
			b.Fatal("refused")
		}
	}
}
