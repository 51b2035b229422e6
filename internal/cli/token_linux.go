package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/server"
	"github.com/sealbox-dev/sealbox/internal/store"
)

func tokenCommand() *cobra.Command {
	return group("token", "Create, list and revoke the service's tokens, with the server up or down",
		createTokenCommand(), listTokensCommand(), revokeTokenCommand())
}

// withStore has a command run on the store that `serve` would use with the same settings.
func withStore(cmd *cobra.Command, run func(db *store.Store, args []string) error) *cobra.Command {
	database := server.Database{Sync: true} // no power cut may undo a revocation
	database.AddFlags(cmd.Flags())
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := server.Resolve(cmd.Flags(), serveCommand().Flags()); err != nil {
			return err
		}
		db, err := database.Open(cmd.Context())
		if err != nil {
			return err
		}
		return errors.Join(run(db, args), db.Close())
	}
	return cmd
}

func createTokenCommand() *cobra.Command {
	var token store.Token
	var rules ruleList
	cmd := &cobra.Command{
		Use:   "create --tenant NAME",
		Short: "Print a new token; only its hash is kept, so it is shown once",
		Args: checked(cobra.MatchAll(cobra.NoArgs, func(cmd *cobra.Command, _ []string) error {
			return checkToken(cmd, token)
		})),
	}
	flags := cmd.Flags()
	flags.StringVar(&token.Tenant, "tenant", "", "the `NAME` of the tenant that will own its sandboxes")
	flags.StringVar(&token.Subject, "subject", "", "pin it to the end user with this `NAME`")
	flags.BoolVar(&token.RequireSubject, "require-subject", false, "refuse requests with no Sealbox-Subject header")
	flags.BoolVar(&token.Admin, "admin", false, "let it list, describe and end all of the tenant's sandboxes and calls, and see their usage")
	choiceVar(flags, &token.State, "state", "", "what Vertex, E2B and MCP clients keep between calls: `none`, files, variables or memory (default: variables for Vertex, else memory)")
	flags.Func("allow", "narrow the server's way out to none, or to this "+allowUsage, func(text string) (err error) {
		if text != "none" {
			err = rules.Set(text)
		}
		token.Allow = new(egress.Rules(rules).Strings())
		return err
	})
	flags.StringVar(&token.Name, "name", "", "a `NOTE` for the list")
	return withStore(cmd, func(db *store.Store, _ []string) error {
		_, secret, err := db.CreateToken(cmd.Context(), token)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), secret)
		}
		return err
	})
}

func checkToken(cmd *cobra.Command, token store.Token) error {
	if !cmd.Flags().Changed("tenant") {
		return errors.New("a token needs a tenant: add --tenant NAME")
	}
	for _, name := range []string{"tenant", "subject", "name"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed {
			if err := api.CheckName(flag.Value.String()); err != nil {
				return fmt.Errorf("--%s %w", name, err)
			}
		}
	}
	if !slices.Contains([]client.State{"", client.StateNone, client.StateFiles, client.StateVariables, client.StateMemory}, client.State(token.State)) {
		return fmt.Errorf("--state must be none, files, variables or memory, not %q", token.State)
	}
	if token.Admin && token.Subject != "" {
		return errors.New("a token pinned to one subject cannot be an admin over the others: drop --subject or --admin")
	}
	return nil
}

func listTokensCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the tokens, without their secrets", Args: checked(cobra.NoArgs)}
	tenant := cmd.Flags().String("tenant", "", "only those of the tenant with this `NAME`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withStore(cmd, func(db *store.Store, _ []string) error {
		tokens, err := db.Tokens(cmd.Context())
		if err != nil {
			return err
		}
		listed := []store.Token{}
		for _, t := range tokens {
			if *tenant == "" || t.Tenant == *tenant {
				listed = append(listed, t)
			}
		}
		if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(listed)
		}
		return printTokens(cmd.OutOrStdout(), listed)
	})
}

func printTokens(w io.Writer, tokens []store.Token) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tTENANT\tSUBJECT\tADMIN\tSTATE\tCREATED\tSTATUS\tNAME\tALLOW")
	for _, t := range tokens {
		subject, status := "(any)", "active"
		if t.RequireSubject {
			subject = "(required)"
		}
		allow := "-"
		if t.Allow != nil {
			allow = cmp.Or(strings.Join(*t.Allow, ","), "none")
		}
		if !t.RevokedAt.IsZero() {
			status = "revoked"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%t\t%s\t%s\t%s\t%s\t%s\n", t.ID, t.Tenant, cmp.Or(t.Subject, subject), t.Admin,
			cmp.Or(t.State, "-"), t.CreatedAt.Format(time.RFC3339), status, cmp.Or(t.Name, "-"), allow)
	}
	return table.Flush()
}

func revokeTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke ID|TOKEN",
		Short: "End a token; when this returns, no server accepts it",
		Args:  checked(cobra.ExactArgs(1)),
	}
	return withStore(cmd, func(db *store.Store, args []string) error {
		id := strings.TrimSpace(args[0])
		if strings.HasPrefix(id, store.TokenPrefix) {
			id = store.TokenID(id)
		}
		err := db.RevokeToken(cmd.Context(), id)
		if errors.Is(err, store.ErrNotFound) {
			return withHint(errors.New("there is no such token"), "`sealbox token list` shows their ids")
		}
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "revoked", id)
		}
		return err
	})
}
