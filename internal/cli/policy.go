package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/receipt"
)

const maxPolicyInput = 256 << 20

type policyCheck struct {
	policy, stdin    string
	files, variables []string
	json             bool
	input            policy.Input
}

func policyCommand() *cobra.Command {
	var c policyCheck
	check := &cobra.Command{
		Use:   "check --policy POLICY [FILE]",
		Short: "Try a policy on a file of code, without running it",
		Long: "Try a policy on a file of code, without running it. With no code or upload, check the policy alone.\n" +
			"Exits with 0 if the call is allowed, 1 if it is refused, and 125 if the policy or the command is at fault.",
		Args:        checked(cobra.MaximumNArgs(2)),
		Annotations: map[string]string{failureCode: "125"},
		RunE:        c.run,
	}
	flags := check.Flags()
	flags.StringVar(&c.policy, "policy", os.Getenv("SEALBOX_POLICY"), "the policy `FILE`")
	flags.StringVarP(&c.input.Code, "code", "c", "", "the `CODE`, in place of FILE")
	flags.StringVar(&c.stdin, "stdin", "", "a `FILE` that is the call's standard input")
	flags.StringArrayVar(&c.files, "file", nil, "the `PATH` of an upload; repeatable")
	flags.StringArrayVar(&c.variables, "var", nil, "a variable, as `NAME=VALUE`; repeatable")
	choiceVar(flags, &c.input.Language, "language", "", "`python`, bash, javascript or typescript (default: as for run)")
	flags.StringVar(&c.input.Tenant, "tenant", "", "the tenant's `NAME`")
	flags.StringVar(&c.input.Subject, "subject", "", "the end user's `NAME`")
	choiceVar(flags, &c.input.State, "state", "none", "the sandbox's state: `none`, files, variables or memory")
	flags.StringVar(&c.input.Environment, "env", "default", "the environment's `NAME`")
	flags.BoolVar(&c.json, "json", false, "print the decision as JSON")
	return group("policy", "Work with content policies", check)
}

func (c *policyCheck) run(cmd *cobra.Command, args []string) error {
	if !cmd.Flags().Changed("policy") && (len(args) == 2 || c.policy == "" && len(args) == 1 && strings.EqualFold(filepath.Ext(args[0]), ".toml")) {
		c.policy, args = args[0], args[1:]
	}
	hasCode := cmd.Flags().Changed("code")
	switch {
	case c.policy == "":
		return usageError(cmd, errors.New("name the policy with --policy FILE"))
	case len(args) > 1 || len(args) == 1 && hasCode:
		return usageError(cmd, errors.New("give one file of code, or -c"))
	case c.input.Language != "" && engine.CheckLanguage(c.input.Language) != nil:
		return usageError(cmd, engine.CheckLanguage(c.input.Language))
	}
	loaded, err := policy.Load(c.policy)
	if err != nil {
		return withHint(err, "docs/policy.md describes the format")
	}
	if err := c.read(cmd, args); err != nil {
		return err
	}

	decision, verdict := policy.Decision{Allowed: true, Digest: loaded.Digest()}, "the policy is valid"
	hasCall := hasCode || len(args) > 0 || c.stdin != "" || len(c.variables) > 0
	if hasCall || len(c.files) > 0 {
		if !hasCall {
			c.input.Kind, c.input.Language = policy.KindUpload, ""
		}
		decision, verdict = loaded.Judge(cmd.Context(), c.input), "allowed"
	}
	if !decision.Allowed {
		verdict = decision.Reason()
	}
	if decision.Cause != nil {
		verdict += " (" + decision.Cause.Error() + ")"
	}
	if c.json {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]any{
			"allowed": decision.Allowed, "rule": decision.Rule, "message": decision.Message,
			"failed": decision.Failed, "policy_sha256": decision.Digest,
		})
	} else {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\npolicy sha256: %s\n", printable(verdict), decision.Digest)
	}
	if !decision.Allowed {
		return cmp.Or[error](err, exitCode(1))
	}
	return err
}

func (c *policyCheck) read(cmd *cobra.Command, args []string) (err error) {
	var file string
	if len(args) == 1 {
		file = args[0]
		code, err := readInput(file, maxPolicyInput)
		if err != nil {
			return err
		}
		c.input.Code = string(code)
	}
	c.input.Language = cmp.Or(c.input.Language, languageOf(file, []byte(c.input.Code)))
	if c.stdin != "" {
		if c.input.Stdin, err = readInput(c.stdin, maxPolicyInput); err != nil {
			return err
		}
	}
	if c.input.Env, err = parseVariables(cmd, "var", c.variables); err != nil {
		return err
	}
	for _, name := range c.files {
		content, err := readInput(name, maxPolicyInput)
		if err != nil {
			return err
		}
		c.input.Files = append(c.input.Files, policy.File{
			Path: filepath.Base(name), Size: int64(len(content)), SHA256: receipt.Digest(content),
			Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil },
		})
	}
	return nil
}
