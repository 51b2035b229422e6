package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
)

// An operator is how ps, kill and usage reach a server. Their answers are not
// signed, so unlike a client.Client it needs no key.
type operator struct {
	url, token string
	json       bool
	home       homeFlags
}

const operatorHelp = `

With SEALBOX_URL and an administrator's SEALBOX_TOKEN, it covers that token's tenant. Without a URL
it covers every tenant: run it on the server's machine, with the server's user and SEALBOX_HOME.`

func (o *operator) add(cmd *cobra.Command) *cobra.Command {
	cmd.Long += operatorHelp
	flags := cmd.Flags()
	flags.StringVar(&o.url, "server", "", "ask the server at this `URL` (default: $SEALBOX_URL, or else this home's server)")
	flags.StringVar(&o.token, "token", "", "an administrator's `TOKEN` (default: $SEALBOX_TOKEN, which other users cannot see)")
	flags.BoolVar(&o.json, "json", false, "print JSON")
	o.home.add(cmd)
	return cmd
}

func (o *operator) address() string { return cmp.Or(o.url, os.Getenv("SEALBOX_URL")) }

// ask makes a request, and decodes its answer into out unless that is nil.
func (o *operator) ask(ctx context.Context, method, route string, out any) error {
	address, token := o.address(), strings.TrimSpace(cmp.Or(o.token, os.Getenv("SEALBOX_TOKEN")))
	switch parsed, err := url.Parse(address); {
	case address == "" && o.token != "":
		return errors.New("--token needs a server: add --server URL, or set SEALBOX_URL")
	case address == "":
		return askHome(ctx, method, route, out)
	case err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Host == "" || parsed.RawQuery+parsed.Fragment != "":
		return errors.New("the server's address must be a URL such as http://127.0.0.1:8080")
	case token == "":
		return withHint(errors.New("the server needs a token"), "set SEALBOX_TOKEN to the output of `sealbox token create --tenant NAME --admin`, or on its machine unset SEALBOX_URL")
	}
	web := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	err := exchange(ctx, web, method, strings.TrimRight(address, "/")+"/api/v1"+route, token, out)
	return withHint(err, remoteHint(err))
}

func exchange(ctx context.Context, web *http.Client, method, address, token string, out any) error {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case out == nil && status == http.StatusNoContent:
		return nil
	case out != nil && status == http.StatusOK:
		if err := json.NewDecoder(response.Body).Decode(out); err != nil {
			return fmt.Errorf("reading the server's answer: %w", err)
		}
		return nil
	}
	var p client.Problem
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&p) != nil || p.Code == "" {
		return fmt.Errorf("the answer, HTTP %s, is not from a sealbox server", response.Status)
	}
	return &p
}

// remark says something beside a command's output.
func remark(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), "sealbox:", printable(fmt.Sprintf(format, args...)))
}

func remarkOnScope(cmd *cobra.Command, scope string) {
	if scope == client.ScopeOwner {
		remark(cmd, "the token is not an administrator's, so this covers its own owner alone")
	}
}
