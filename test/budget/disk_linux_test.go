package budget

import (
	"crypto/rand"
	"fmt"
	"io"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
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
		var last int
		untilRefused(t, 64, "share of the server's disk", func(n int) error { last = n; return upload(a, own, n) })
		if last < 32 {
			t.Errorf("a lone tenant got only %d MiB", last)
		}
		saving := a.open(client.StateVariables, client.Limits{})
		for _, more := range []func(int) error{
			func(int) error {
				_, err := a.try(own, megabyte+"open('more', 'wb').write(data * 2)", client.Limits{})
				return err
			},
			func(int) error { _, err := a.try(saving, megabyte+"data *= 2", client.Limits{}); return err },
			func(int) error {
				_, err := a.Do(ctx, client.Request{Code: megabyte + "print(data.hex())"}, client.Call{IdempotencyKey: "k"})
				return err
			},
		} {
			untilRefused(t, 1, "share of the server's disk", more)
		}

		b.prints("", "print(1)", "1\n")
		testkit.Check(t, upload(b, b.open(client.StateFiles, client.Limits{}), 0))
		a.prints(own, "import os\nfor n in range(10): os.remove(f'f{n}')", "")
		testkit.Eventually(t, func() error { return upload(a, own, 0) })
	})
}

func TestOneTenantsReceiptsCannotFillTheDisk(t *testing.T) {
	onSmallDisks(t, func(t *testing.T, a, b user) {
		untilRefused(t, 100, "receipts fill its share", func(int) error {
			_, err := a.try("", "for n in range(4000): open(f'{n:250}', 'w')", client.Limits{})
			return err
		})
		b.prints("", "print(1)", "1\n")
	})
}
