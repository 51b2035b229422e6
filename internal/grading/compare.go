package grading

import (
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/sealbox-dev/sealbox/receipt"
)

// comparisons return the first difference between two outputs, or nil. They are named as in a request.
var comparisons = map[string]func(expected, got string) *receipt.Difference{
	"":        byTokens,
	"tokens":  byTokens,
	"exact":   func(expected, got string) *receipt.Difference { return firstDifference(expected, got, cutLine, equal) },
	"numbers": func(expected, got string) *receipt.Difference { return firstDifference(expected, got, cutToken, near) },
}

const (
	tolerance = 1e-6
	maxShown  = 200 // bytes of each side of a difference
	spaces    = " \t\n\r\v\f"
)

func byTokens(expected, got string) *receipt.Difference {
	return firstDifference(expected, got, cutToken, equal)
}

func firstDifference(expected, got string, cut func(string) (piece, rest string), same func(expected, got string) bool) *receipt.Difference {
	for left := got; ; {
		var want, have string
		want, expected = cut(expected)
		if have, left = cut(left); want == "" && have == "" {
			return nil
		}
		if !same(want, have) {
			line := 1 + strings.Count(got[:len(got)-len(left)-len(have)], "\n")
			// Long pieces are shown from just before where they part.
			from := 0
			for from < min(len(want), len(have)) && want[from] == have[from] {
				from++
			}
			from = max(from-maxShown/2, 0)
			return &receipt.Difference{Line: line, Expected: shown(want[from:]), Got: shown(have[from:])}
		}
	}
}

func shown(piece string) string { return receipt.Text([]byte(piece[:min(len(piece), maxShown)])) }

func cutToken(text string) (token, rest string) {
	text = strings.TrimLeft(text, spaces)
	if end := strings.IndexAny(text, spaces); end >= 0 {
		return text[:end], text[end:]
	}
	return text, ""
}

func cutLine(text string) (line, rest string) {
	if end := strings.IndexByte(text, '\n'); end >= 0 {
		return text[:end+1], text[end+1:]
	}
	return text, ""
}

func equal(expected, got string) bool { return expected == got }

var decimal = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)

// near allows an absolute error, and a relative one unless an integer is expected: 1000000007 is not about 1000000000.
func near(expected, got string) bool {
	if expected == got {
		return true
	}
	if !decimal.MatchString(expected) || !decimal.MatchString(got) {
		return false
	}
	want, err := strconv.ParseFloat(expected, 64)
	have, errGot := strconv.ParseFloat(got, 64)
	if err != nil || errGot != nil {
		return false
	}
	if strings.ContainsAny(expected, ".eE") {
		return math.Abs(have-want) <= tolerance*max(1, math.Abs(want))
	}
	return math.Abs(want) < 1<<53 && math.Abs(have-want) <= tolerance
}
