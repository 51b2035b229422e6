package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/keys"
	"github.com/sealbox-dev/sealbox/receipt"
)

// engineFlags are those of the commands that start boxes.
type engineFlags struct {
	backend, python, env, policy string
}

func (f *engineFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	choiceVar(flags, &f.backend, "backend", cmp.Or(os.Getenv("SEALBOX_BACKEND"), "namespaces"), "the outer wall's `NAME`: namespaces, gvisor or kubernetes")
	flags.StringVar(&f.python, "python", os.Getenv("SEALBOX_PYTHON"), "the `PATH` of the Python to run (default: python3 on PATH)")
	flags.StringVar(&f.env, "env", os.Getenv("SEALBOX_ENV"), "the `NAME` of an environment from 'sealbox env create'")
	flags.StringVar(&f.policy, "policy", os.Getenv("SEALBOX_POLICY"), "a content policy `FILE`")
	cmd.MarkFlagsMutuallyExclusive("python", "env")
}

// serverFlags are those of the commands that can use a server in place of a box.
type serverFlags struct {
	url, token, subject string
	keys                []string
}

func (f *serverFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.url, "server", "", "run on the sealbox server at this `URL`")
	flags.StringVar(&f.token, "token", "", "the server's `TOKEN` (default: $SEALBOX_TOKEN, which other users cannot see)")
	flags.StringVar(&f.subject, "subject", "", "the end user's `NAME`, for the receipt")
	flags.StringArrayVar(&f.keys, "key", nil, "a `FILE` with the server's public key; repeatable (default: $SEALBOX_PUBLIC_KEY, or this home's keys)")
	for _, local := range []string{"backend", "python", "policy"} {
		if flags.Lookup(local) != nil {
			cmd.MarkFlagsMutuallyExclusive("server", local)
		}
	}
}

// client returns a client of --server, with its keys pinned.
func (f *serverFlags) client() (*client.Client, error) {
	token := strings.TrimSpace(cmp.Or(f.token, os.Getenv("SEALBOX_TOKEN")))
	if token == "" {
		return nil, withHint(errors.New("the server needs a token"), "set SEALBOX_TOKEN to the output of `sealbox token create --tenant NAME`")
	}
	trusted, err := trustedKeys(f.keys)
	if err != nil {
		return nil, err
	}
	return client.New(f.url, client.Options{Token: token, Subject: f.subject, Keys: trusted})
}

// trustedKeys reads the files of --key, or else $SEALBOX_PUBLIC_KEY, or else this home's keys.
func trustedKeys(files []string) ([]receipt.Key, error) {
	const hint = "pass --key FILE, with the output of `sealbox key public --all` from the machine that signs"
	if pinned := os.Getenv("SEALBOX_PUBLIC_KEY"); len(files) == 0 && pinned != "" {
		if strings.Contains(pinned, "-----BEGIN") {
			return receipt.ParseKeys([]byte(pinned))
		}
		files = []string{pinned}
	}
	if len(files) == 0 {
		trusted, err := homeKeys()
		return trusted, withHint(err, hint)
	}
	var trusted []receipt.Key
	for _, file := range files {
		text, err := readText(file, maxKeyFile)
		if err != nil {
			return nil, err
		}
		parsed, err := receipt.ParseKeys(text)
		if err != nil {
			return nil, withHint(fmt.Errorf("%s: %w", file, err), hint)
		}
		trusted = append(trusted, parsed...)
	}
	return trusted, nil
}

func homeKeys() ([]receipt.Key, error) {
	h, err := home.Find()
	if err != nil {
		return nil, err
	}
	ring, err := keys.Load(h.Keys())
	if err != nil {
		return nil, err
	}
	return ring.Trusted()
}

// parseVariables reads the NAME=VALUE pairs of a flag.
func parseVariables(cmd *cobra.Command, flag string, pairs []string) (map[string]string, error) {
	variables := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, usageError(cmd, fmt.Errorf("--%s takes NAME=VALUE, not %q", flag, pair))
		}
		variables[name] = value
	}
	return variables, nil
}
