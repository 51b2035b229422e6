package native

import (
	"bytes"
	"flag"
	"os"
	"testing"
)

var update = flag.Bool("update", false, "write docs/openapi.json")

func TestPublishedDocumentIsCurrent(t *testing.T) {
	const published = "../../../docs/openapi.json"
	if *update {
		if err := os.WriteFile(published, Document(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if saved, err := os.ReadFile(published); err != nil || !bytes.Equal(saved, Document()) {
		t.Fatalf("docs/openapi.json differs from the handlers (%v): run `go test ./internal/api/native -update`", err)
	}
}
