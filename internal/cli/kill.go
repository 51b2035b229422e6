package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
)

// killed is what `kill --json` prints.
type killed struct {
	ID      string `json:"id"`
	Outcome string `json:"outcome"`
}

func killCommand() *cobra.Command {
	var o operator
	return o.add(&cobra.Command{
		Use:   "kill ID",
		Short: "Delete a sandbox, or cancel a running call",
		Long:  "Delete a sandbox with its files and variables, or cancel a running call, by an id from `sealbox ps`. Receipts stay.",
		Args:  checked(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			done := killed{ID: strings.TrimSpace(args[0])}
			if done.Outcome, err = o.kill(cmd.Context(), done.ID); isNotFound(err) {
				return withHint(fmt.Errorf("there is no sandbox or running call with the id %.80q", done.ID), "`sealbox ps` lists those that you can end")
			} else if err != nil {
				return err
			}
			if o.json {
				return printJSON(cmd.OutOrStdout(), done)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), done.Outcome, done.ID)
			return err
		},
	})
}

func (o *operator) kill(ctx context.Context, id string) (outcome string, err error) {
	if id == "" || strings.Trim(id, "0123456789abcdef") != "" {
		return "", &client.Problem{Code: client.CodeNotFound}
	}
	if err := o.ask(ctx, http.MethodDelete, "/sandboxes/"+id, nil); !isNotFound(err) {
		return "deleted", err
	}
	// A cancel succeeds for a call that ended long ago, too.
	if err := o.ask(ctx, http.MethodGet, "/executions/"+id, new(client.Activity)); err != nil {
		return "", err
	}
	return "cancelled", o.ask(ctx, http.MethodPost, "/executions/"+id+"/cancel", nil)
}

func isNotFound(err error) bool {
	p, ok := errors.AsType[*client.Problem](err)
	return ok && p.Code == client.CodeNotFound
}
