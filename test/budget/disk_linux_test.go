package budget

import (
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// onSmallDisks runs a test on 64 MiB: a real disk of that size, and a large one with the setting.
func onSmallDisks(t *testing.T, test func(t *testing.T, a, b user)) {
	for _, name := range []string{"a small disk", "the setting"} {
		t.Run(name, func(t *testing.T) {
			options := testkit.ServerOptions{Args: []string{"--total-disk", "64MiB"}}
			if name != "the setting" {
				options, _ = testkit.OnSmallDisk(t, 64)
			}
			s := testkit.StartServer(t, options)
			test(t, userOf(t, s, "a"), userOf(t, s, "b"))
		})
	}
}

// untilRefused repeats a request, which must soon be refused for the tenant's share.
func untilRefused(t *testing.T, most int, part string, request func(n int) error) {
	t.Helper()
	var err error
	for n := 0; err == nil && n < most; n++ {
		err = request(n)
	}
	wantProblem(t, err, client.CodeTooLarge, part)
}

func TestOneTenantCannotFillTheDisk(t *testing.T) {
	const megabyte = "import os\ndata = os.urandom(1 << 20)\n"
	onSmallDisks(t, func(t *testing.T, a, b user) {
		ctx, own := t.Context(), a.open(client.StateFiles, client.Limits{})
		upload := func(u user, sandbox string, n int) error {
			_, err := u.PutFile(ctx, sandbox, fmt.Sprint("f", n), io.LimitReader(rand.Reader, 1<<20))
			return err
		}
		saving := a.open(client.StateVariables, client.Limits{})
		a.prints(saving, megabyte+"spare = os.urandom(100_000)", "")
		var last int
		untilRefused(t, 64, "share of the server's disk", func(n int) error { last = n; return upload(a, own, n) })
		if last < 32 {
			t.Errorf("a lone tenant got only %d MiB", last)
		}
		for _, more := range []func(int) error{
			func(int) error {
				_, err := a.try(own, megabyte+"open('more', 'wb').write(data * 2)", client.Limits{})
				return err
			},
			func(int) error {
				_, err := a.try(own, "import os\nfor n in range(20_000): os.mkdir(f'{n:250}')", client.Limits{})
				return err
			},
			func(int) error {
				_, err := a.Do(ctx, client.Request{Code: megabyte + "print(data.hex())"}, client.Call{IdempotencyKey: "k"})
				return err
			},
		} {
			untilRefused(t, 1, "share of the server's disk", more)
		}

		if run := testkit.Must(a.try(saving, "import os\nmore = os.urandom(3 << 20)", client.Limits{})); !run.RolledBack || !strings.Contains(fmt.Sprint(run.VariablesLost), "share") {
			t.Errorf("got %s", run.JSON)
		}
		if run := a.prints(saving, "del spare", ""); run.RolledBack {
			t.Errorf("a deletion got %s", run.JSON)
		}

		b.prints("", "print(1)", "1\n")
		testkit.Check(t, upload(b, b.open(client.StateFiles, client.Limits{}), 0))
		a.prints(own, "import os\nfor n in range(10): os.remove(f'f{n}')", "")
		testkit.Eventually(t, func() error { return upload(a, own, 0) })
	})
}

func fillWithReceipts(t *testing.T, a, b user) {
	untilRefused(t, 100, "receipts fill its share", func(int) error {
		_, err := a.try("", "import os\nos.makedirs(deep := '/'.join(['d' * 250] * 12))\nfor n in range(500): open(f'{deep}/{n}', 'w')", client.Limits{})
		return err
	})
	b.prints("", "print(1)", "1\n")
}

func TestOneTenantsReceiptsCannotFillTheDisk(t *testing.T) { onSmallDisks(t, fillWithReceipts) }

func TestOneTenantsReceiptsCannotFillPostgreSQL(t *testing.T) {
	database := storetest.StartPostgres(t).NewDatabase(t)
	s := testkit.StartServer(t, testkit.ServerOptions{Env: []string{"SEALBOX_DATABASE=" + database}, Args: []string{"--tenant-receipts", "4MiB"}})
	fillWithReceipts(t, userOf(t, s, "a"), userOf(t, s, "b"))
}
