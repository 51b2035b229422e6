package receipt

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// Whatever verifies has the JSON value of a document that was signed.
func FuzzOpenResult(f *testing.F) {
	v, trusted := loadVectors(f)
	signed := map[string]string{}
	content := func(data []byte) string {
		members := testkit.Must(parse(data)).(map[string]any)
		delete(members, "receipt") // a signature has two spellings
		return jsonDigest(members)
	}
	for _, document := range v.Documents {
		if _, r, err := OpenResult([]byte(document), trusted); err == nil {
			signed[r.ID] = content([]byte(document))
		}
	}
	for _, c := range v.Results {
		edit := append(c.Replace, "", "")
		f.Add([]byte(strings.Replace(v.Documents[c.Document], edit[0], edit[1], 1)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, r, err := OpenResult(data, trusted); err == nil && content(data) != signed[r.ID] {
			t.Errorf("verified, but never signed: %s", data)
		}
	})
}

// What the strict parser accepts, it reads as encoding/json does.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		``, `1`, ` -1.5e+3 `, `"\ud83d\ude00"`, `"\ud83d"`, `"\ud83d\n"`, `"\ude00\ud83d"`, `"\\ud83d"`, "\"\xff\"", `"\""`,
		`{"a":[1,{"b":null}],"c":true}`, `{"a":1,"\u0061":2}`, `[[],{},""]`, `[1e999999999999]`, strings.Repeat("[", 200) + strings.Repeat("]", 200),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = ParseEnvelope(data)
		got, err := parse(data)
		if err != nil {
			return
		}
		var want any
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		if err := decoder.Decode(&want); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %#v, want %#v, %v", data, got, want, err)
		}
		jsonDigest(got)
	})
}

// No guest can make an honest result fail to verify.
func FuzzRecord(f *testing.F) {
	for _, value := range []string{
		`"a"`, `NaN`, `1e400`, `0.1234567890123456789`, `"\ud800"`, `{"a":1,"a":2}`, `null`, `1 2`, "\"\xff\"", ``, `-0`,
		strings.Repeat("9", 5000), strings.Repeat("[", 300) + strings.Repeat("]", 300),
	} {
		f.Add([]byte("a\xf0\x9f\x98"+value), []byte(value))
	}
	signer := newSigner()
	f.Fuzz(func(t *testing.T, text, value []byte) {
		res := &Result{
			ID: "e1", Status: StatusError,
			Value:    Bundle{"application/json": value},
			Displays: []Bundle{{string(text): value}, {}, nil},
			Error:    &Exception{strings.Repeat(string(text), 30), string(text), string(value)},
		}
		res.SetOutput(text, value)
		got, _, err := OpenResult(signResult(res, signer), []Key{signer.Key()})
		if err != nil {
			t.Fatal(err)
		}
		if stdout, stderr := got.Output(); !bytes.Equal(stdout, text) || !bytes.Equal(stderr, value) {
			t.Errorf("the output became %q and %q", stdout, stderr)
		}
	})
}
