package guest

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

// notes is a Keeper that writes down what it is told.
type notes struct{ strings.Builder }

func (n *notes) Asked()         { n.WriteString("asked;") }
func (n *notes) Saving()        { n.WriteString("saving;") }
func (n *notes) Piece(p []byte) { n.WriteString(string(p) + ";") }

func readSaving(data []byte, piece int) (Report, string) {
	var keeper notes
	r := Reader{Keeper: &keeper}
	for part := range slices.Chunk(data, piece) {
		_, _ = r.Write(part)
	}
	return r.Report(), keeper.String()
}

func wholeSave() []byte {
	return slices.Concat(record('A'), record('T'), record('B', "one"), record('B', "two"),
		record('L', "lock", "held\xff"), record('S', "all", "y\nx\n<cwd>"), record('E'))
}

func TestASaveReachesTheKeeperInOrder(t *testing.T) {
	want := Report{
		Ended: true, Layer: &Layer{ReplacesAll: true, Keys: []string{"<cwd>", "x", "y"}},
		Lost: []Lost{{"lock", "held\uFFFD"}}, LostTotal: 1,
	}
	for piece := 1; piece <= len(wholeSave()); piece++ {
		if got, told := readSaving(wholeSave(), piece); !reflect.DeepEqual(got, want) || told != "asked;saving;one;two;" {
			t.Fatalf("in pieces of %d: got %+v, and the keeper %q", piece, got, told)
		}
	}
}

func TestAnUnfitSaveGivesNoLayer(t *testing.T) {
	for name, unfit := range map[string][]byte{
		"repeated key":  record('S', "", "x\nx"),
		"long key":      record('S', "", strings.Repeat("x", maxKey+1)),
		"key not UTF-8": record('S', "", "\xff"),
		"large piece":   record('B', strings.Repeat("x", maxPiece+1)),
	} {
		if got, told := readSaving(append(unfit, record('S', "", "x")...), 4096); got.Layer != nil || !got.Cut || told != "" {
			t.Errorf("%s: got %.200v, and the keeper %.20q", name, got, told)
		}
	}
	if got, _ := read(wholeSave(), 7); got.Layer != nil || !got.Cut {
		t.Errorf("a call that may not save got %+v", got)
	}
}

func FuzzSavedRecords(f *testing.F) {
	f.Add(wholeSave(), uint8(3))
	f.Add(slices.Concat(record('S', "", "\n\nx"), record('B', "late"), record('A')), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, piece uint8) {
		got, told := readSaving(data, int(piece)+1)
		if once, toldOnce := readSaving(data, len(data)+1); !reflect.DeepEqual(got, once) || told != toldOnce {
			t.Fatalf("the pieces changed the save: %+v %q, %+v %q", got, told, once, toldOnce)
		}
		if got.Layer != nil && (!slices.IsSorted(got.Layer.Keys) || slices.Contains(got.Layer.Keys, "")) {
			t.Fatalf("keys %q", got.Layer.Keys)
		}
	})
}
