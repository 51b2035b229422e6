package receipt

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"maps"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func newSigner() *Signer {
	return testkit.Must(NewSigner(testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
}

func signResult(res *Result, signer *Signer) []byte {
	r := &Receipt{Requested: Requested{Tenant: "acme"}}
	r.Record(res)
	res.Receipt = testkit.Must(Sign(r, signer))
	return testkit.Must(json.Marshal(res))
}

// A field that is added to Result fails here until receipts cover it.
func TestEveryFieldOfAResultIsCovered(t *testing.T) {
	res := &Result{
		ID: "e1", Status: StatusError, ExitCode: new(1), Signal: 2,
		Value: Bundle{"text/plain": []byte(`"42"`)}, Displays: []Bundle{{"application/json": []byte(`[1.5]`)}},
		Error:     &Exception{"KeyError", "'a'", "Traceback"},
		Files:     []OutputFile{{Path: "a", Size: 1, SHA256: Digest([]byte("a")), Content: []byte("a")}, {Path: "b", Size: 9, SHA256: Digest(nil)}},
		Truncated: map[string]Truncation{"stdout": {1, 2}}, LimitHit: "output_bytes",
		Generation: 2, StateLost: true, RolledBack: true, Usage: Usage{1.5, 0.5, 7},
		Inherited: true, Restored: true, VariablesLost: []LostVariable{{"g", "it is a generator"}},
		NotKept: []NotKept{{"pipe", "fifo"}}, Order: []Part{{"stdout", 2}, {Type: "display"}, {"stderr", 2}},
		Network: []Contact{{"a.test", 443, true, 5, 6, ""}, {"b.test", 80, false, 0, 0, ReasonAddress}},
	}
	res.SetOutput([]byte("a\xff"), []byte("b\xfe"))
	signer := newSigner()
	data, trusted := signResult(res, signer), []Key{signer.Key()}
	for field, value := range reflect.ValueOf(*res).Fields() {
		if value.IsZero() {
			t.Errorf("this test does not set %s", field.Name)
		}
	}
	if got, _, err := OpenResult(data, trusted); err != nil || !reflect.DeepEqual(got, res) {
		t.Fatalf("got %+v, %v", got, err)
	}

	asFloats := regexp.MustCompile(`(":\d+)([,}])`).ReplaceAll(data, []byte("$1.0$2"))
	if got, _, err := OpenResult(asFloats, trusted); err != nil || !reflect.DeepEqual(got, res) {
		t.Fatalf("with integers written as 1.0: got %+v, %v", got, err)
	}

	document, tried := testkit.Must(parse(data)), 0
	eachChange("", document, func(path string) {
		tried++
		_, _, err := OpenResult(testkit.Must(json.Marshal(document)), trusted)
		// A value or a display has one digest, so its own name is the nearest.
		if field := fieldOf(err); field == "" || !strings.HasPrefix(path, field) && !strings.Contains(err.Error(), path) {
			t.Errorf("after a change to %s: %v", path, err)
		}
	})
	if tried < 100 {
		t.Errorf("only %d changes were tried", tried)
	}
}

// eachChange alters, nulls, removes and adds members at every depth, one at a time.
func eachChange(path string, value any, try func(path string)) {
	switch v := value.(type) {
	case []any:
		for i := range v {
			eachChange(element(path, i), v[i], try)
		}
	case map[string]any:
		v["extra"] = ""
		try(member(path, "extra"))
		delete(v, "extra")
		for key, was := range maps.Clone(v) {
			for _, v[key] = range []any{nil, altered(was)} {
				try(member(path, key))
			}
			delete(v, key)
			try(member(path, key))
			v[key] = was
			eachChange(member(path, key), was, try)
		}
	}
}

func altered(value any) any {
	switch v := value.(type) {
	case string:
		return "AAAA" + v
	case json.Number:
		return "1" + v
	case bool:
		return !v
	case []any:
		return append(v[:len(v):len(v)], v[0])
	}
	return []any{}
}

func TestNoBitOfAResultCanBeFlipped(t *testing.T) {
	v, trusted := loadVectors(t)
	data := []byte(v.Documents["plain"])
	for i := range data {
		data[i] ^= 1 << (i % 8)
		if _, _, err := OpenResult(data, trusted); err == nil {
			t.Errorf("still verifies: %s", data)
		}
		data[i] ^= 1 << (i % 8)
	}
}

func TestOpenTrustsOnlyTheKeysItIsGiven(t *testing.T) {
	signer := newSigner()
	envelope := testkit.Must(Sign(&Receipt{Kind: KindStateLost}, signer))
	for _, trusted := range [][]Key{nil, {{}}, {newSigner().Key()}} {
		if _, err := Open(envelope, trusted); !errors.Is(err, ErrUntrustedKey) {
			t.Errorf("got %v", err)
		}
	}
	r := testkit.Must(Open(envelope, []Key{newSigner().Key(), signer.Key()}))
	if r.ID != Digest(envelope.Payload) || r.KeyID != Digest(testkit.Must(x509.MarshalPKIXPublicKey(signer.private.Public()))) {
		t.Errorf("got the ids %s and %s", r.ID, r.KeyID)
	}
}

func TestParseKeys(t *testing.T) {
	key := newSigner().Key()
	text := key.PEM()
	for name, saved := range map[string]string{
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"indented":       "key: |\n  " + strings.ReplaceAll(text, "\n", "\n  "),
		"on one line":    strings.ReplaceAll(text, "\n", " "),
		"out of JSON":    string(testkit.Must(json.Marshal(map[string]string{"pem": text}))),
	} {
		if got, err := ParseKeys([]byte(saved)); err != nil || len(got) != 1 || got[0].ID() != key.ID() {
			t.Errorf("%s: %v", name, err)
		}
	}
	p384 := testkit.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
	for want, saved := range map[string]string{
		"no PEM":      "hello",
		"cut short":   text + text[:60],
		"damaged":     strings.Replace(text, "MFkw", "MFk", 1),
		"private key": strings.ReplaceAll(text, "PUBLIC", "PRIVATE"),
		"P-256":       string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: testkit.Must(x509.MarshalPKIXPublicKey(p384.Public()))})),
	} {
		if _, err := ParseKeys([]byte(saved)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
