package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/envbuild"
	"github.com/sealbox-dev/sealbox/internal/environment"
	"github.com/sealbox-dev/sealbox/internal/home"
)

const maxRequirements = 16 * mib

func envCommand() *cobra.Command {
	return group("env", "Make, list and remove named environments", envCreateCommand(), envListCommand(), envRemoveCommand())
}

type envCreate struct {
	options               envbuild.Options
	backend, requirements string
	maxSize               size
	quiet                 bool
	guard                 envGuard
}

func envCreateCommand() *cobra.Command {
	var c envCreate
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make an environment from a Python, packages or an image, or replace the one of that name",
		Example: "  sealbox env create mine --python .venv/bin/python\n" +
			"  sealbox env create data --pip pandas --pip matplotlib\n" +
			"  sealbox env create web --npm lodash --npm zod@4\n" +
			"  sealbox env create offline --wheels ./wheels\n" +
			"  sealbox env create slim --image python:3.12-slim",
		Args: checked(cobra.ExactArgs(1)),
		RunE: c.run,
	}
	flags, o := cmd.Flags(), &c.options
	flags.StringVar(&o.Python, "python", "", "the `PATH` of the Python to start from, with its packages; with --image, inside it")
	flags.StringArrayVar(&o.Pip, "pip", nil, "a `PACKAGE` to install, as pip names it, or a wheel's path; repeatable")
	flags.StringVarP(&c.requirements, "requirements", "r", "", "a requirements `FILE` to install")
	flags.StringVar(&o.Wheels, "wheels", "", "a `DIR` of wheels to use in place of an index; alone, install them all")
	flags.StringVar(&o.Image, "image", "", "an OCI image: a registry's `REF`, a tarball or a layout folder")
	flags.StringVar(&o.Node, "node", "", "the `PATH` of the Node.js to use; with --image, inside it (default: the system's, if it has one)")
	flags.StringArrayVar(&o.NPM, "npm", nil, "a `PACKAGE` to install, as npm names it, or the path of a .tgz; repeatable")
	sourcesVar(cmd, &o.Sources)
	resolveVar(cmd, &o.Egress)
	flags.Var(&c.maxSize, "max-size", "the most that it may take on disk (default 16GiB)")
	choiceVar(flags, &c.backend, "backend", cmp.Or(os.Getenv("SEALBOX_BACKEND"), "namespaces"), "what confines the build: `namespaces` or gvisor")
	flags.BoolVarP(&c.quiet, "quiet", "q", false, "show no progress")
	c.guard.add(cmd, "replace")
	cmd.MarkFlagsMutuallyExclusive("wheels", "index-url")
	return cmd
}

func (c *envCreate) run(cmd *cobra.Command, args []string) error {
	if c.backend == "kubernetes" {
		return withHint(errors.New("the kubernetes backend has no named environments"), "its environment is the image of its box Pods")
	}
	h, err := home.Open()
	if err != nil {
		return err
	}
	o := c.options
	o.Dir, o.Name, o.MaxBytes = h.Environments(), args[0], int64(c.maxSize)
	o.Allow = func(ctx context.Context) error { return c.guard.check(ctx, h, o.Name) }
	if c.requirements != "" {
		if o.Requirements, err = readText(c.requirements, maxRequirements); err != nil {
			return err
		}
	}
	if !c.quiet {
		o.Progress = func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), printable(line)) }
	}
	if o.Backend, err = openBackend(c.backend, h); err != nil {
		return err
	}
	defer o.Backend.Close()

	verb := "Created"
	if names, _ := environment.List(o.Dir); slices.Contains(names, o.Name) {
		verb = "Replaced"
	}
	ctx, cancel := interruptible(cmd.Context())
	defer cancel(nil)
	env, err := envbuild.Create(ctx, o)
	if err != nil && ctx.Err() != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "sealbox: the build was interrupted, and nothing was changed")
		return context.Cause(ctx)
	}
	if err != nil {
		return withHint(err, buildHint(err))
	}
	node := ""
	if env.Node != nil && (o.Node != "" || len(o.NPM) > 0) {
		node = fmt.Sprintf("%s, %d packages, ", strings.TrimSpace("Node.js "+env.Node.Version), len(env.Node.Packages))
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s %s: Python %s, %d packages, %ssha256 %s\n", verb, env.Name, env.Version, len(env.Packages), node, env.Digest)
	return err
}

func buildHint(err error) string {
	switch {
	case errors.Is(err, envbuild.ErrTooLarge):
		return "--max-size raises the limit"
	case errors.Is(err, envbuild.ErrNoPython):
		return "--python names the interpreter inside the image"
	case errors.Is(err, envbuild.ErrNoPip):
		return "install pip for it (on Debian and Ubuntu, python3-venv), or name another with --python"
	case errors.Is(err, egress.ErrForbidden):
		return "a host of your own that the index or the registry links to needs --resolve HOST:PORT=ADDRESS:PORT"
	case errors.Is(err, envbuild.ErrIndex):
		return "--index-url names another index, and --wheels DIR needs no network"
	case errors.Is(err, envbuild.ErrPip):
		return "check the package's name and version, and what pip said above"
	case errors.Is(err, envbuild.ErrNoNPM):
		return "install both in /usr/bin or /usr/local/bin, or name a Node.js that has npm beside it with --node"
	case errors.Is(err, envbuild.ErrRegistry):
		return "--npm-registry names another registry"
	case errors.Is(err, envbuild.ErrNPM):
		return "check the package's name and version, and what npm said above"
	}
	return ""
}

// listedEnvironment is an entry of `env list --json`.
type listedEnvironment struct {
	client.Environment
	Source string `json:"source"`
	Error  string `json:"error,omitempty"`
}

func envListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the named environments",
		Args:    checked(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			listed, err := listEnvironments()
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), map[string]any{"environments": listed})
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "NAME\tPYTHON\tPACKAGES\tDIGEST\tFROM")
			for _, env := range listed {
				count := len(env.Packages) + len(cmp.Or(env.Node, new(client.Node)).Packages)
				fmt.Fprintf(table, "%s\t%s\t%d\t%.12s\t%s\n", env.Name, printable(cmp.Or(env.Python, "-")), count,
					cmp.Or(env.Digest, "broken"), printable(cmp.Or(env.Error, env.Source)))
			}
			return table.Flush()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print them as JSON, with their packages and whole digests")
	return cmd
}

// listEnvironments includes those that no longer load, so that they can be removed.
func listEnvironments() ([]listedEnvironment, error) {
	h, err := home.Find()
	if err != nil {
		return nil, err
	}
	names, err := environment.List(h.Environments())
	listed := make([]listedEnvironment, len(names))
	for i, name := range names {
		entry := &listed[i]
		record, _ := environment.ReadRecord(h.Environments() + "/" + name) // Load reports its faults
		entry.Name, entry.Source, entry.Packages = name, record.Source, []client.Package{}
		env, err := environment.Load(h.Environments(), name)
		if err != nil {
			entry.Error = err.Error()
			continue
		}
		entry.Environment = engine.DescribeEnvironment(name, env)
	}
	return listed, err
}

func envRemoveCommand() *cobra.Command {
	var guard envGuard
	cmd := &cobra.Command{
		Use:     "remove NAME",
		Aliases: []string{"rm"},
		Short:   "Remove an environment; a Python that it only named is left alone",
		Args:    checked(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			h, err := home.Find()
			if err != nil {
				return err
			}
			if err := guard.check(cmd.Context(), h, args[0]); err != nil {
				return err
			}
			spared, err := envbuild.Remove(h.Environments(), args[0])
			if errors.Is(err, environment.ErrNotFound) {
				return withHint(err, "`sealbox env list` shows them")
			} else if err != nil {
				return err
			}
			if spared {
				fmt.Fprintln(cmd.ErrOrStderr(), "sealbox: a box still runs on its files; a later `env create` or `env remove` clears them away")
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "Removed", args[0])
			return err
		},
	}
	guard.add(cmd, "remove")
	return cmd
}
