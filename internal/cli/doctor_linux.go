package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/box/jail"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/receipt"
)

// A diagnosis is what starting a box on one backend showed.
type diagnosis struct {
	Backend     string   `json:"backend"`
	Works       bool     `json:"works"`
	Error       string   `json:"error,omitempty"`
	Runtime     string   `json:"runtime,omitempty"`
	Python      string   `json:"python,omitempty"`
	Protections []string `json:"protections,omitempty"` // as receipts name them
	Gaps        []gap    `json:"gaps,omitempty"`
}

func doctorCommand() *cobra.Command {
	var flags engineFlags
	var asJSON, deep, fix bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show what each backend can enforce here, and how to get the rest",
		Long: `Start a box on each local backend, or on the one that --backend names, and show the
protections that a guest inside it found, any weaker stand-ins, and how to get the rest.

It exits with 1 if the backend that 'sealbox run' would use does not work.`,
		Args: checked(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if fix { // before the home is opened, which under sudo would make it root's
				return jail.AllowNamespaces("/", cmd.OutOrStdout())
			}
			h, err := home.Open()
			if err != nil {
				return err
			}
			chosen, err := diagnose(cmd.Context(), h, flags)
			all := []diagnosis{chosen}
			for _, name := range []string{"namespaces", "gvisor"} {
				if name != flags.backend && !cmd.Flags().Changed("backend") {
					other := flags
					other.backend = name
					d, _ := diagnose(cmd.Context(), h, other) // it holds its own error
					all = append(all, d)
				}
			}
			text, report := cmd.OutOrStdout(), map[string]any{"backends": all}
			if asJSON {
				text = io.Discard
			}
			printDiagnoses(text, all)
			if deep && err == nil {
				report["checks"], err = examine(cmd.Context(), h, flags, text)
			}
			if asJSON {
				_ = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
			}
			return err
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&deep, "deep", false, "also run the conformance suite's hostile guests on the backend that 'run' would use, and exit with 1 unless all pass")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	cmd.Flags().BoolVar(&fix, "fix", false, "with sudo: let every program on this machine make user namespaces, by the sysctl settings that it names, and check nothing")
	cmd.MarkFlagsMutuallyExclusive("fix", "deep")
	cmd.MarkFlagsMutuallyExclusive("fix", "json")
	return cmd
}

func diagnose(ctx context.Context, h home.Home, flags engineFlags) (d diagnosis, err error) {
	d.Backend = flags.backend
	defer func() {
		if d.Works = err == nil; err != nil {
			d.Error = err.Error()
		}
	}()
	config, _, err := flags.config(ctx, h)
	if err != nil {
		return d, err
	}
	defer config.Backend.Close()
	d.Python = fmt.Sprintf("Python %s at %s", config.Environment.Version, config.Environment.Python)
	if backend, ok := config.Backend.(interface{ Runtime() string }); ok {
		d.Runtime = backend.Runtime()
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	started, err := box.Start(ctx, config.Backend, box.Options{
		Environment: config.Environment,
		CacheDir:    config.CacheDir,
		Limits:      receipt.Limits{MemoryMiB: 256, Processes: 16, WorkspaceMiB: 1, WorkspaceEntries: 16},
	})
	if err != nil {
		return d, err
	}
	d.Protections = started.Protections()
	d.Gaps = gaps(d.Backend, d.Protections)
	return d, started.Close()
}

func printDiagnoses(w io.Writer, all []diagnosis) {
	for i, d := range all {
		if i > 0 {
			fmt.Fprintln(w)
		}
		if !d.Works {
			fmt.Fprintf(w, "%s: does not work\n  %s\n", printable(d.Backend), printable(d.Error))
			continue
		}
		fmt.Fprintf(w, "%s: works, with %s\n", d.Backend, printable(strings.TrimSuffix(d.Python+" and "+d.Runtime, " and ")))
		for _, name := range d.Protections {
			mark, meaning := describeProtection(name)
			fmt.Fprintf(w, "  %-8s  %-18s  %s\n", mark, printable(name), meaning)
		}
		for _, g := range d.Gaps {
			_, meaning := describeProtection(g.Missing)
			fmt.Fprintf(w, "  %-8s  %-18s  %s\n", "missing", g.Missing, meaning)
			fmt.Fprintf(w, "%12scause: %s\n%12scure: %s\n", "", printable(g.Cause), "", g.Cure)
		}
	}
}
