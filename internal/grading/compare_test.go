package grading

import (
	"fmt"
	"testing"
)

func TestComparisons(t *testing.T) {
	for _, c := range []struct{ compare, expected, got, want string }{
		{"tokens", "1 2\n", "\r\n1\t2", "<nil>"},
		{"tokens", "1 2", "1\n2\n3", "&{3  3}"},
		{"tokens", "1 2", "1", "&{1 2 }"},
		{"tokens", "1", "1.0", "&{1 1 1.0}"},
		{"tokens", "a", "\xff", "&{1 a \uFFFD}"},
		{"exact", "a\nb\n", "a\nb\n", "<nil>"},
		{"exact", "a\nb\n", "a\nb", "&{2 b\n b}"},
		{"numbers", "0.5 3 yes 1e9", "0.5000001 3.0 yes 1000000100", "<nil>"},
		{"numbers", "0.5", "0.50001", "&{1 0.5 0.50001}"},
		{"numbers", "0.5", "nan", "&{1 0.5 nan}"},
		{"numbers", "0.5", "1e999", "&{1 0.5 1e999}"},
		{"numbers", "1000000007", "1000000000.0", "&{1 1000000007 1000000000.0}"},
		{"numbers", "9007199254740993", "9007199254740992", "&{1 9007199254740993 9007199254740992}"},
	} {
		if got := fmt.Sprint(comparisons[c.compare](c.expected, c.got)); got != c.want {
			t.Errorf("%s of %q and %q is %q, want %q", c.compare, c.expected, c.got, got, c.want)
		}
	}
}
