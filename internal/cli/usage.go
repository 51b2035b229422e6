package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/duration"
)

func usageCommand() *cobra.Command {
	var o operator
	var period client.Period
	cmd := &cobra.Command{
		Use:     "usage",
		Short:   "Show the totals of calls and processor time, by tenant and subject",
		Long:    "Show the totals of all replicas, by tenant and subject. A period is widened to whole hours.",
		Example: "  sealbox usage --since 2026-01-01 --until 2026-02-01",
		Args:    checked(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !period.Until.IsZero() && period.Until.Before(period.Since) {
				return errors.New("--until is before --since")
			}
			report, err := o.usage(cmd, period)
			if err != nil {
				return err
			}
			if remarkOnScope(cmd, report.Scope); o.json {
				return printJSON(cmd.OutOrStdout(), report.Usage)
			}
			rows := [][]string{{"TENANT", "SUBJECT", "CALLS", "CPU", "WALL", "SANDBOXES"}}
			for _, u := range report.Usage {
				rows = append(rows, []string{u.Tenant, u.Subject, fmt.Sprint(u.Calls), formatSeconds(u.CPUMS), formatSeconds(u.WallMS), fmt.Sprint(u.Sandboxes)})
			}
			return printTable(cmd.OutOrStdout(), rows)
		},
	}
	cmd.Flags().Func("since", "count from this `TIME`: a date in UTC, a time in RFC 3339, or how long ago, such as 7d", momentInto(&period.Since))
	cmd.Flags().Func("until", "count up to this `TIME`", momentInto(&period.Until))
	return o.add(cmd)
}

func momentInto(at *time.Time) func(string) error {
	return func(text string) (err error) {
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			if *at, err = time.Parse(layout, text); err == nil {
				return nil
			}
		}
		ago, err := duration.Parse(text)
		if err != nil || ago < 0 {
			return errors.New("want a date such as 2026-01-31, a time such as 2026-01-31T09:00:00Z, or how long ago, such as 7d")
		}
		*at = time.Now().Add(-ago)
		return nil
	}
}
