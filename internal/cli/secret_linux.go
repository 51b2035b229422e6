package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/server"
	"github.com/sealbox-dev/sealbox/internal/store"
)

func secretCommand() *cobra.Command {
	return group("secret", "Set, list and remove the headers that guests send but never see, with the server up or down",
		setSecretCommand(), listSecretsCommand(), removeSecretCommand())
}

// namedSecret checks a command's one argument, and the flags that it cannot do without.
func namedSecret(required ...string) cobra.PositionalArgs {
	return checked(cobra.MatchAll(cobra.ExactArgs(1), func(cmd *cobra.Command, args []string) error {
		if err := api.CheckName(args[0]); err != nil {
			return fmt.Errorf("the secret's name %w", err)
		}
		for _, name := range required {
			if err := api.CheckName(cmd.Flags().Lookup(name).Value.String()); err != nil {
				return fmt.Errorf("--%s %w", name, err)
			}
		}
		return nil
	}))
}

func setSecretCommand() *cobra.Command {
	var secret store.Secret
	cmd := &cobra.Command{
		Use:   "set NAME --tenant NAME --host HOST --header HEADER",
		Short: "Store the value on stdin, or replace it",
		Long: `Store the value on stdin, encrypted. A sandbox that asks for the secret has it set as a
header on its requests to the host. A host that echoes its headers gives the secret away.`,
		Example: `  echo "Bearer $KEY" | sealbox secret set crm --tenant demo --host api.example.com --header Authorization`,
		Args:    namedSecret("tenant", "host", "header"),
	}
	cmd.Flags().StringVar(&secret.Tenant, "tenant", "", "the `NAME` of the tenant whose sandboxes may ask for it")
	cmd.Flags().StringVar(&secret.Host, "host", "", "the `HOST`, or HOST:PORT, that is sent it")
	cmd.Flags().StringVar(&secret.Header, "header", "", "the `HEADER` that it is sent as")
	return withStore(cmd, func(db *store.Store, args []string) error {
		text, err := readText("-", 4*egress.MaxSecret)
		if err != nil {
			return err
		}
		value := strings.TrimSpace(string(text))
		if err := (egress.Secret{Host: secret.Host, Header: secret.Header, Value: value}).Check(); err != nil {
			return usageError(cmd, err)
		}
		h, err := home.Open()
		if err == nil {
			err = server.Unlock(cmd.Context(), db, h.DatabaseKey())
		}
		if secret.Name, secret.Value = args[0], []byte(value); err != nil {
			return err
		}
		return db.SetSecret(cmd.Context(), secret)
	})
}

func listSecretsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the secrets, without their values", Args: checked(cobra.NoArgs)}
	tenant := cmd.Flags().String("tenant", "", "only those of the tenant with this `NAME`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withStore(cmd, func(db *store.Store, _ []string) error {
		secrets, err := db.Secrets(cmd.Context())
		if err != nil {
			return err
		}
		secrets = slices.DeleteFunc(secrets, func(s store.Secret) bool { return *tenant != "" && s.Tenant != *tenant })
		if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(append([]store.Secret{}, secrets...))
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "TENANT\tNAME\tHOST\tHEADER\tSET")
		for _, s := range secrets {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", s.Tenant, s.Name, s.Host, s.Header, s.SetAt.Format(time.RFC3339))
		}
		return table.Flush()
	})
}

func removeSecretCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "remove NAME --tenant NAME", Short: "Remove a secret; no later request has it", Args: namedSecret("tenant")}
	tenant := cmd.Flags().String("tenant", "", "the `NAME` of its tenant")
	return withStore(cmd, func(db *store.Store, args []string) error {
		err := db.DeleteSecret(cmd.Context(), *tenant, args[0])
		if errors.Is(err, store.ErrNotFound) {
			return withHint(fmt.Errorf("the tenant %q has no secret named %q", *tenant, args[0]), "see `sealbox secret list`")
		}
		return err
	})
}
