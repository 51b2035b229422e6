package cli

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/egress"
	"github.com/sealbox-dev/sealbox/internal/mirror"
)

const allowUsage = "`RULE`: HOST, *.HOST, HOST:PORT, @pypi or @npm; repeatable"

// ruleList is a flag that takes rules, one at a time or with commas.
type ruleList egress.Rules

func (l *ruleList) Type() string   { return "rules" }
func (l *ruleList) String() string { return strings.Join(egress.Rules(*l).Strings(), ",") }

func (l *ruleList) Set(text string) error {
	rules, err := egress.ParseRules(splitList(text))
	*l = append(*l, rules...)
	return err
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
}

// addressList is the flag --resolve.
type addressList map[egress.Target]string

func (l *addressList) Type() string   { return "addresses" }
func (l *addressList) String() string { return "" }

func (l *addressList) Set(text string) error {
	for _, pair := range splitList(text) {
		name, address, _ := strings.Cut(pair, "=")
		rule, badRule := egress.ParseRule(name)
		host, portText, badAddress := net.SplitHostPort(address)
		port, badPort := strconv.ParseUint(portText, 10, 16)
		if errors.Join(badRule, badAddress, badPort) != nil || rule.Port == 0 || host == "" || port == 0 {
			return fmt.Errorf("write HOST:PORT=ADDRESS:PORT, as in db.internal:5432=10.0.0.7:5432, not %q", pair)
		}
		if *l == nil {
			*l = addressList{}
		}
		(*l)[egress.Target(rule)] = address
	}
	return nil
}

func resolveVar(cmd *cobra.Command, config *egress.Config) {
	cmd.Flags().Var((*addressList)(&config.Resolve), "resolve", "use an address of your own for a name, even a private one, as `HOST:PORT=ADDRESS:PORT`; repeatable")
}

// sourcesVar shows no default, which could hold a password.
func sourcesVar(cmd *cobra.Command, sources *mirror.Sources) {
	cmd.Flags().StringVar(&sources.Index, "index-url", "", "the package index's `URL` (default: $PIP_INDEX_URL, or PyPI)")
	cmd.Flags().StringVar(&sources.Registry, "npm-registry", "", "the npm registry's `URL` (default: $NPM_CONFIG_REGISTRY, or npm's own)")
}

// networkFlags are those of a command whose caller is the operator too, unless it has --server.
type networkFlags struct {
	egress  egress.Config
	sources mirror.Sources
	secrets []string
}

// add follows serverFlags.add.
func (f *networkFlags) add(cmd *cobra.Command) {
	cmd.Flags().Var((*ruleList)(&f.egress.Allow), "allow", "let the code reach what matches this "+allowUsage)
	resolveVar(cmd, &f.egress)
	sourcesVar(cmd, &f.sources)
	cmd.Flags().StringArrayVar(&f.secrets, "secret", nil, "with --server, set the secret of this `NAME` on requests to its host; repeatable")
	for _, operators := range []string{"resolve", "index-url", "npm-registry"} {
		cmd.MarkFlagsMutuallyExclusive("server", operators)
	}
}

func (f *networkFlags) asked() client.Network {
	if len(f.egress.Allow) == 0 {
		return client.Network{Secrets: f.secrets}
	}
	return client.Network{Allow: f.egress.Allow.Strings(), Secrets: f.secrets}
}
