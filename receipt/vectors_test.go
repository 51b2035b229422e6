package receipt

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

type vectors struct {
	Keys      string
	Documents map[string]string
	Receipts  map[string]string
	Digests   []struct{ JSON, Bytes, SHA256 string }
	Results   []struct {
		Name, Document, ID, Field string
		Replace                   []string
	}
	Chains []struct {
		Receipts []string
		Unbroken bool
	}
}

func loadVectors(t testing.TB) (v vectors, trusted []Key) {
	t.Helper()
	data, err := os.ReadFile("testdata/vectors.json")
	if err == nil {
		err = json.Unmarshal(data, &v)
	}
	if err == nil {
		trusted, err = ParseKeys([]byte(v.Keys))
	}
	if err != nil || len(v.Digests) == 0 || len(v.Results) == 0 || len(v.Chains) == 0 {
		t.Fatalf("the vectors are incomplete: %v", err)
	}
	return v, trusted
}

func fieldOf(err error) string {
	if mismatch, ok := errors.AsType[*MismatchError](err); ok {
		return mismatch.Field
	}
	return ""
}

func TestDigestVectors(t *testing.T) {
	v, _ := loadVectors(t)
	for _, c := range v.Digests {
		value, err := parse([]byte(c.JSON))
		if got := string(appendCanonical(nil, value)); err != nil || got != c.Bytes || jsonDigest(value) != c.SHA256 {
			t.Errorf("%s: got %s, %v; want %s", c.JSON, got, err, c.Bytes)
		}
	}
}

func TestResultVectors(t *testing.T) {
	v, trusted := loadVectors(t)
	for _, c := range v.Results {
		document := v.Documents[c.Document]
		if c.Replace != nil {
			document = strings.Replace(document, c.Replace[0], c.Replace[1], 1)
		}
		res, r, err := OpenResult([]byte(document), trusted)
		switch {
		case c.ID != "" && (err != nil || r.ID != c.ID):
			t.Errorf("%s: %v", c.Name, err)
		case c.ID == "" && (err == nil || res != nil || r != nil || fieldOf(err) != c.Field):
			t.Errorf("%s: got %v, want an error for the field %q", c.Name, err, c.Field)
		}
	}
}

func TestChainVectors(t *testing.T) {
	v, trusted := loadVectors(t)
	for _, c := range v.Chains {
		var chain []*Receipt
		for _, name := range c.Receipts {
			chain = append(chain, testkit.Must(Open(testkit.Must(ParseEnvelope([]byte(v.Receipts[name]))), trusted)))
		}
		if err := CheckChain(chain); (err == nil) != c.Unbroken {
			t.Errorf("%v: got %v", c.Receipts, err)
		}
	}
}
