package cli

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/sealbox-dev/sealbox/receipt"
)

// A gradeTally counts verdicts, and on a terminal shows a progress bar.
type gradeTally struct {
	to                            io.Writer
	terminal                      bool
	total, done, passed, ungraded int
	failed                        map[receipt.Verdict]int // by the first case that did
}

func newGradeTally(to io.Writer, total int) *gradeTally {
	file, ok := to.(*os.File)
	t := &gradeTally{to: to, terminal: ok && term.IsTerminal(int(file.Fd())), total: total, failed: map[receipt.Verdict]int{}}
	t.draw()
	return t
}

func (t *gradeTally) add(place string, got gradeOutcome) {
	t.erase()
	defer t.draw()
	if t.done++; got.err != nil {
		t.ungraded++
		fmt.Fprintln(t.to, printable(fmt.Sprintf("%s was not graded: %v", place, got.err)))
		return
	}
	for _, each := range got.grading.Cases {
		if each.Fault != "" {
			lines := strings.Split(strings.TrimSpace(each.Message), "\n")
			fmt.Fprintln(t.to, printable(fmt.Sprintf("%s has broken tests: %s", place, lines[len(lines)-1])))
		}
		if each.Verdict != receipt.VerdictPassed {
			t.failed[each.Verdict]++
			return
		}
	}
	t.passed++
}

func (t *gradeTally) draw() {
	const width = 30
	if filled := width * t.done / t.total; t.terminal {
		fmt.Fprintf(t.to, "[%s%s] %d/%d, %d passed", strings.Repeat("#", filled), strings.Repeat(" ", width-filled), t.done, t.total, t.passed)
	}
}

func (t *gradeTally) erase() {
	if t.terminal {
		fmt.Fprint(t.to, "\r\x1b[K")
	}
}

func (t *gradeTally) summarize() {
	t.erase()
	parts := []string{fmt.Sprintf("%d of %d passed (%.1f%%)", t.passed, t.total, 100*float64(t.passed)/float64(t.total))}
	for _, verdict := range slices.Sorted(maps.Keys(t.failed)) {
		parts = append(parts, fmt.Sprintf("%d %s", t.failed[verdict], verdict))
	}
	if left := t.ungraded + t.total - t.done; left > 0 {
		parts = append(parts, fmt.Sprintf("%d not graded", left))
	}
	fmt.Fprintln(t.to, strings.Join(parts, ", "))
}
