package cli

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/keys"
)

func keyCommand() *cobra.Command {
	var all bool
	public := ringCommand("public", "Print the public key that verifies this home's receipts", func(w io.Writer, ring *keys.Ring) error {
		return printKeys(w, ring, all)
	})
	public.Flags().BoolVar(&all, "all", false, "print the retired keys too")

	return group("key", "Show and rotate the signing keys",
		public,
		ringCommand("list", "List the keys, with their ids and dates", listKeys),
		ringCommand("rotate", "Sign with a new key from now on, and print it; old receipts still verify", func(w io.Writer, ring *keys.Ring) error {
			if err := ring.Rotate(); err != nil {
				return withHint(err, "in a read-only folder, add the output of `sealbox key generate` as the next key-N.pem")
			}
			return printKeys(w, ring, false)
		}),
		&cobra.Command{
			Use:   "generate",
			Short: "Print a new private key, to mount as key-N.pem in $SEALBOX_KEYS",
			Args:  checked(cobra.NoArgs),
			RunE: func(cmd *cobra.Command, _ []string) error {
				private, err := keys.Generate()
				if err == nil {
					_, err = cmd.OutOrStdout().Write(private)
				}
				return err
			},
		},
	)
}

func ringCommand(use, short string, do func(io.Writer, *keys.Ring) error) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args:  checked(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			h, err := home.Find()
			if err != nil {
				return err
			}
			ring, err := keys.Open(h.Keys())
			if err != nil {
				return err
			}
			return do(cmd.OutOrStdout(), ring)
		},
	}
}

func printKeys(w io.Writer, ring *keys.Ring, all bool) error {
	list, err := ring.List()
	for _, key := range list {
		if err == nil && (all || key.Status == client.KeyActive) {
			_, err = io.WriteString(w, key.PEM)
		}
	}
	return err
}

func listKeys(w io.Writer, ring *keys.Ring) error {
	list, err := ring.List()
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tSTATUS\tCREATED\tRETIRED")
	for _, key := range list {
		retired := "-"
		if !key.RetiredAt.IsZero() {
			retired = key.RetiredAt.Format(time.RFC3339)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", key.ID, key.Status, key.CreatedAt.Format(time.RFC3339), retired)
	}
	return table.Flush()
}
