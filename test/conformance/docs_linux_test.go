package conformance_test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/conformance"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestThreatModelNamesRealTests(t *testing.T) {
	checkout := os.DirFS(testkit.Root())
	page := string(testkit.Must(fs.ReadFile(checkout, "docs/threat-model.md")))
	exists := map[string]bool{}
	for _, c := range conformance.Checks() {
		name := c.Promise + "/" + c.Name
		if exists[name] = true; !strings.Contains(page, "`"+name+"`") {
			t.Errorf("it does not name the check %s", name)
		}
	}
	declaration := regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(`)
	for _, pattern := range []string{"*/*_test.go", "*/*/*_test.go", "*/*/*/*_test.go"} {
		for _, file := range testkit.Must(fs.Glob(checkout, pattern)) {
			for _, match := range declaration.FindAllSubmatch(testkit.Must(fs.ReadFile(checkout, file)), -1) {
				exists[string(match[1])] = true
			}
		}
	}
	for _, match := range regexp.MustCompile("`((?:Test|Fuzz|P\\d/)[^`]+)`").FindAllStringSubmatch(page, -1) {
		if !exists[match[1]] {
			t.Errorf("it names %s, which does not exist", match[1])
		}
	}
}
