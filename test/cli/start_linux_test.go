package cli_test

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// Every command pays for every initialiser. A pattern with a long repeat can take megabytes, and milliseconds.
func TestNoPackageOfOursIsCostlyToInitialise(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.env = append(u.env, "GODEBUG=inittrace=1")
	traced := regexp.MustCompile(`init (github\.com/sealbox-dev/\S+) .* (\d+) bytes`).FindAllStringSubmatch(u.try("sealbox", "version").stderr, -1)
	if len(traced) == 0 {
		t.Fatal("no initialiser was traced")
	}
	for _, line := range traced {
		if bytes := testkit.Must(strconv.Atoi(line[2])); bytes > 256<<10 {
			t.Errorf("%s allocates %d bytes as the program starts: use sync.OnceValue", line[1], bytes)
		}
	}
}
