package e2b

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/api/door"
)

const (
	metadataHeader = "X-Metadata-" // and a key
	// E2B's own bounds, in bytes.
	maxMetadataKey = 246
	maxMetadata    = 4096
)

// metadataOf returns what an upload's headers attach to its files, as a JSON object. Without any it is empty.
func metadataOf(header http.Header) (json.RawMessage, error) {
	metadata, size := map[string]string{}, 0
	for name, values := range header {
		key, found := strings.CutPrefix(name, metadataHeader)
		if !found {
			continue
		}
		value := strings.Join(values, ", ")
		switch size += len(key) + len(value); {
		case key == "" || len(key) > maxMetadataKey:
			return nil, door.Invalidf("a key of a file's metadata must have 1 to %d bytes", maxMetadataKey)
		case size > maxMetadata:
			return nil, door.Invalidf("a file's metadata may have %d bytes in all", maxMetadata)
		case strings.ContainsFunc(value, func(char rune) bool { return char < ' ' || char > '~' }):
			return nil, door.Invalidf("the metadata %q must be printable ASCII", key)
		}
		metadata[strings.ToLower(key)] = value
	}
	if len(metadata) == 0 {
		return nil, nil
	}
	return json.Marshal(metadata)
}
