package operators

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestUsageIsExactAndOutlivesACrash(t *testing.T) {
	s := testkit.StartServer(t, testkit.ServerOptions{})
	ann, bob := connect(s, s.Token, "ann"), connect(s, s.NewToken(t, "--tenant", "other"), "bob")
	kept := open(t, ann, client.StateFiles)
	oneShot, call := expect(t, ann, "", "", "").Usage, expect(t, ann, kept, burn, "").Usage

	// No receipt has what a process uses.
	sandbox := open(t, bob, client.StateMemory)
	testkit.Must(bob.PutFile(t.Context(), sandbox, "burn.py", strings.NewReader(burn)))
	testkit.Must(bob.Exec(t.Context(), sandbox, client.ProcessRequest{Command: "python3 burn.py"}, client.ExecOptions{}))
	testkit.Check(t, bob.DeleteSandbox(t.Context(), sandbox))

	before := printed[[]client.OwnerUsage](t, at(s), "usage")
	if len(before) != 2 {
		t.Fatalf("got %+v", before)
	}
	if got := before[0]; got.Tenant != "other" || got.Subject != "bob" || got.Calls != 1 || got.CPUMS < 200 || got.Sandboxes != 0 {
		t.Errorf("got %+v", got)
	}
	if got := before[1]; got.Subject != "ann" || got.Calls != 2 || got.Sandboxes != 1 ||
		math.Abs(got.CPUMS-oneShot.CPUMS-call.CPUMS) > 0.01 || math.Abs(got.WallMS-oneShot.WallMS-call.WallMS) > 0.01 {
		t.Errorf("got %+v after %+v and %+v", got, oneShot, call)
	}

	s.Kill()
	if got := printed[[]client.OwnerUsage](t, at(s), "usage"); !reflect.DeepEqual(got, before) {
		t.Errorf("with no server, got %+v, want %+v", got, before)
	}
	if got := at(s).listed(t, kept); math.Abs(got.CPUMS-call.CPUMS) > 0.01 || got.MemoryBytes != 0 {
		t.Errorf("with no server, got %+v", got)
	}
	s.Start(t)
	if got := printed[[]client.OwnerUsage](t, at(s), "usage", "--since", "1d"); !reflect.DeepEqual(got, before) {
		t.Errorf("after a restart, got %+v, want %+v", got, before)
	}
	if got := printed[[]client.OwnerUsage](t, at(s), "usage", "--until", "2020-01-01"); len(got) != 1 || got[0].Calls != 0 {
		t.Errorf("long ago, got %+v", got)
	}
}

func TestAnOwnersReceiptsAreListedAndVerifiedEach(t *testing.T) {
	s := shared(t)
	token := s.NewToken(t, "--tenant", "receipts")
	c, dir := connect(s, token, ""), t.TempDir()
	var runs []*client.Execution
	var ids, files []string
	for i, sandbox := range []string{"", open(t, c, client.StateFiles), ""} {
		run := expect(t, c, sandbox, fmt.Sprintf("print(%d)", i), fmt.Sprintln(i))
		runs, ids, files = append(runs, run), append(ids, run.Verified.ID), append(files, filepath.Join(dir, fmt.Sprint(i)))
		testkit.Check(t, os.WriteFile(files[i], run.JSON, 0o600))
		expect(t, c.WithSubject("ann"), "", "", "")
	}
	listed := func(period client.Period) (got []string) {
		for r, err := range c.Receipts(t.Context(), period) {
			testkit.Check(t, err)
			got = append(got, r.ID)
		}
		return got
	}
	second := runs[1].Verified.Observed.Finished
	for period, want := range map[client.Period][]string{{}: ids, {Since: second}: ids[1:], {Until: second}: ids[:1], {Until: time.Unix(0, 0)}: nil} {
		if got := listed(period); !slices.Equal(got, want) {
			t.Errorf("%+v: got %v, want %v", period, got, want)
		}
	}
	for _, query := range []string{"since=yesterday", "until=", "cursor=7", "since=2026-01-02T00:00:00Z&until=2026-01-01T00:00:00Z"} {
		if status, body := get(t, s, token, "/receipts?"+query); status != 400 {
			t.Errorf("%s gave %d %s", query, status, body)
		}
	}

	save := func(name, content string) string {
		testkit.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	_, start := get(t, s, token, "/receipts?limit=2")
	_, cursor, _ := strings.Cut(start, `"next_cursor":"`)
	_, rest := get(t, s, token, "/receipts?limit=2&cursor="+strings.TrimRight(cursor, "\"}\n"))
	_, none := get(t, s, token, "/receipts?until=2000-01-01T00:00:00Z")
	sh, pages := at(s), []string{save("start", start), save("rest", rest)}
	for _, names := range [][]string{files, pages} {
		sh.refuses(t, "--each", append([]string{"verify"}, names...)...)
		if got := sh.run(t, append([]string{"verify", "--each", "--fresh"}, names...)...).stdout; !strings.Contains(got, "each: 3 checked") || strings.Contains(got, "unbroken") {
			t.Errorf("got %s", got)
		}
	}
	sh.refuses(t, "no receipts", "verify", "--each", save("none", none))
	sh.refuses(t, files[0], "verify", "--each", "--code", save("code", "print(2)"), files[0], files[2])
	sh.refuses(t, "forged", "verify", "--each", save("forged", strings.Replace(string(runs[0].JSON), `"0\n"`, `"9\n"`, 1)), files[2])
}
