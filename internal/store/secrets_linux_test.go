package store_test

import (
	"testing"

	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func TestSecretsAreEncryptedAndATenantsOwn(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d database) {
		ctx, s := t.Context(), d.open(t)
		secret := store.Secret{Tenant: "acme", Name: "crm", Host: "api.test", Header: "Authorization", Value: []byte("hunter1")}
		wantError(t, s.SetSecret(ctx, secret), store.ErrKey)
		testkit.Check(t, s.UseKey(ctx, key))
		testkit.Check(t, s.SetSecret(ctx, secret))
		secret.Value = []byte("hunter2")
		testkit.Check(t, s.SetSecret(ctx, secret))
		wantEqual(t, testkit.Must(s.Secret(ctx, "acme", "crm")).Value, secret.Value)
		wantEqual(t, d.filesWith(t, s, "hunter"), nil)
		wantError(t, failure(s.Secret(ctx, "other", "crm")), store.ErrNotFound)
		wantError(t, s.DeleteSecret(ctx, "other", "crm"), store.ErrNotFound)

		keyless := d.open(t)
		wantError(t, keyless.UseKey(ctx, nil), store.ErrKey)
		wantEqual(t, len(testkit.Must(keyless.Secrets(ctx))[0].Value), 0)
		testkit.Check(t, keyless.DeleteSecret(ctx, "acme", "crm"))
		wantError(t, failure(s.Secret(ctx, "acme", "crm")), store.ErrNotFound)
	})
}

func TestATokenOfAnOlderSchemaNarrowsNothing(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d database) {
		ctx, s := t.Context(), d.open(t)
		_, older, err := s.CreateToken(ctx, store.Token{Tenant: "acme"})
		testkit.Check(t, err)
		for _, undo := range []string{`DROP TABLE secrets`, `ALTER TABLE tokens DROP COLUMN allow`} {
			testkit.Must(s.Text(ctx, undo))
		}
		testkit.Check(t, s.RepeatStep(ctx, 5))
		_, closed, err := s.CreateToken(ctx, store.Token{Tenant: "acme", Allow: &[]string{}})
		testkit.Check(t, err)
		wantEqual(t, testkit.Must(s.Authenticate(ctx, older)).Allow, nil)
		wantEqual(t, testkit.Must(s.Authenticate(ctx, closed)).Allow, &[]string{})
	})
}
