//go:build linux

package backup

import (
	"encoding/json"
	"maps"
	"path"
	"slices"

	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/receipt"
)

func summarize(h header, contents store.Contents, lost []string) Summary {
	s := Summary{TakenAt: h.TakenAt, Sandboxes: contents.Sandboxes, Snapshots: contents.Snapshots, Receipts: contents.Receipts}
	for _, id := range slices.Sorted(maps.Keys(contents.Live)) {
		if !savedVariables(contents.Live[id]) {
			s.Unsaved = append(s.Unsaved, id)
		}
	}
	for _, blob := range lost {
		s.Damaged = append(s.Damaged, path.Dir(blob))
	}
	s.Damaged = slices.Compact(s.Damaged)
	return s
}

// savedVariables reports whether a receipt records that.
func savedVariables(stored store.Receipt) bool {
	var envelope struct{ Payload []byte }
	var statement struct{ Predicate struct{ Kind receipt.Kind } }
	return json.Unmarshal(stored.Envelope, &envelope) == nil && json.Unmarshal(envelope.Payload, &statement) == nil &&
		statement.Predicate.Kind == receipt.KindSavedVariables
}
