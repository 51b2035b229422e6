package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
)

func psCommand() *cobra.Command {
	var o operator
	return o.add(&cobra.Command{
		Use:   "ps",
		Short: "List the kept sandboxes and running calls, with their owners and what they use",
		Long:  "List the kept sandboxes and the running calls of all replicas, oldest first.",
		Args:  checked(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := o.activity(cmd)
			if err != nil {
				return err
			}
			remarkOnScope(cmd, report.Scope)
			for _, replica := range report.Unreached {
				remark(cmd, "the replica at %s did not answer, so its calls and its sandboxes' memory are missing", replica)
			}
			if o.json {
				return printJSON(cmd.OutOrStdout(), report.Activity)
			}
			rows := [][]string{{"ID", "KIND", "TENANT", "SUBJECT", "STATE", "STATUS", "CPU", "MEMORY", "DISK", "AGE", "ABOUT"}}
			for _, a := range report.Activity {
				rows = append(rows, []string{
					a.ID, a.Kind, a.Tenant, a.Subject, a.State, a.Status,
					formatSeconds(a.CPUMS), formatBytes(a.MemoryBytes), formatBytes(a.DiskBytes), formatAge(a.AgeSeconds), about(a),
				})
			}
			return printTable(cmd.OutOrStdout(), rows)
		},
	})
}

// about names a call's sandbox, or gives the start of a sandbox's metadata.
func about(a client.Activity) string {
	if a.Sandbox != "" {
		return "in " + a.Sandbox
	}
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(a.Metadata)) {
		pairs = append(pairs, key+"="+a.Metadata[key])
	}
	const longest = 60
	text := []rune(strings.Join(pairs, ","))
	if len(text) > longest {
		return string(text[:longest]) + "..."
	}
	return string(text)
}

// printTable keeps each cell to its place, whatever text it has.
func printTable(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			// Spaces could pass for the gap between columns, and a dash for an empty cell.
			if cells[i] = cmp.Or(printable(cell), "-"); cell == "-" || strings.Contains(cell, "  ") {
				cells[i] = strconv.Quote(cell)
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func formatSeconds(ms float64) string { return fmt.Sprintf("%.2fs", ms/1000) }

func formatBytes(bytes int64) string {
	value := float64(bytes)
	for _, unit := range []string{"B", "KiB", "MiB"} {
		if value < 1024 {
			return fmt.Sprintf("%.0f%s", value, unit)
		}
		value /= 1024
	}
	return fmt.Sprintf("%.1fGiB", value)
}

func formatAge(seconds float64) string {
	age := time.Duration(seconds) * time.Second
	if hours := int(age.Hours()); hours >= 24 {
		return fmt.Sprintf("%dd%dh", hours/24, hours%24)
	}
	return age.String()
}
