package cli

import (
	"errors"
	"path"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/receipt"
)

type verifyFlags struct {
	keys, files, sandboxVariables    []string
	code, stdin, nonce, subject, cwd string
	fresh, selfContained, each, json bool
	bundle, stdout, stderr           string
	request                          string
	args                             []string
}

func verifyCommand() *cobra.Command {
	var f verifyFlags
	cmd := &cobra.Command{
		Use:   "verify RESULT.json...",
		Short: "Check saved results against their signed receipts",
		Long: `Verify checks a receipt's signature, and every field of the result against it.
It exits 0 and says what was proved, or 1 with the reason.

A file may also be an ended process, a grading, a bare receipt, or a reply of another protocol
that carries a result; - is stdin. Several files are checked as a chain, oldest first, and
the demands are made of the last. A fork's chain may follow its parent's. With --each
they need not be a chain, and the demands are made of every one.`,
		Example: "  sealbox verify result.json --key public.pem --code analysis.py --nonce 7f3a --fresh",
		Args:    checked(cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, names []string) error {
			proof, err := f.verify(cmd, names)
			switch {
			case err != nil && f.json:
				return errors.Join(err, printJSON(cmd.OutOrStdout(), disproofOf(err)))
			case err != nil || f.bundle == "-":
				return err
			case f.json:
				return printJSON(cmd.OutOrStdout(), proof)
			}
			return proof.print(cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.keys, "key", nil, "trust the public keys in this PEM `FILE`; repeatable (default: $SEALBOX_PUBLIC_KEY, or this home's keys)")
	flags.StringVar(&f.code, "code", "", "demand that the code was this `FILE`")
	flags.StringVar(&f.request, "request", "", "demand that a grading had the solution and the tests or cases in this JSON `FILE`")
	flags.StringArrayVar(&f.files, "file", nil, "demand that this `PATH` was among the input files; repeatable")
	flags.StringVar(&f.stdin, "stdin", "", "demand that stdin was this `FILE`")
	flags.StringArrayVar(&f.args, "arg", nil, "demand that a process's argv was just these, each a `WORD`; repeatable")
	flags.StringVar(&f.stdout, "stdout", "", "demand that stdout was this `FILE`")
	flags.StringVar(&f.stderr, "stderr", "", "demand that stderr was this `FILE`")
	flags.StringVar(&f.nonce, "nonce", "", "demand this `NONCE`")
	flags.StringVar(&f.subject, "subject", "", "demand that the call was for the end user of this `NAME`")
	flags.StringVar(&f.cwd, "cwd", "", "demand that the call asked for this working `DIR`")
	flags.StringArrayVar(&f.sandboxVariables, "sandbox-var", nil, "demand that the sandbox was made with just these variables, each as `NAME=VALUE`; repeatable")
	flags.BoolVar(&f.fresh, "fresh", false, "demand that no earlier code can have shaped the call")
	flags.BoolVar(&f.selfContained, "self-contained", false, "demand a new process that loaded no saved variables; its sandbox's files were still inputs")
	flags.BoolVar(&f.each, "each", false, "check results that are not one chain, and make the demands of every one")
	flags.BoolVar(&f.json, "json", false, "print the outcome as JSON")
	flags.StringVar(&f.bundle, "export-bundle", "", "write the verified receipt to `FILE` (- for stdout) as a Sigstore bundle")
	cmd.MarkFlagsMutuallyExclusive("each", "export-bundle")
	return cmd
}

func (f *verifyFlags) verify(cmd *cobra.Command, names []string) (*proof, error) {
	trusted, err := trustedKeys(f.keys)
	if err != nil {
		return nil, err
	}
	p := &proof{Verified: true, Demands: []string{}, Each: f.each}
	var chain []*receipt.Receipt
	for _, name := range names {
		found, err := openSaved(name, trusted)
		if err != nil {
			return nil, err
		}
		for _, s := range found {
			s.ID, s.KeyID = s.Receipt.ID, s.Receipt.KeyID
			p.Receipts, chain = append(p.Receipts, s), append(chain, s.Receipt)
		}
	}
	last, demanded := p.Receipts[len(chain)-1], p.Receipts
	if !f.each {
		if err := receipt.CheckChain(chain); err != nil {
			return nil, withHint(err, "give one sandbox's results oldest first; GET /api/v1/receipts/ID fetches a receipt between them; --each checks unrelated results")
		}
		demanded = []*saved{last}
	}
	if err := f.demandOf(cmd, demanded); err != nil {
		return nil, err
	}
	off := map[string]bool{"fresh": !f.fresh, "self-contained": !f.selfContained}
	for _, name := range []string{"code", "request", "file", "stdin", "arg", "stdout", "stderr", "nonce", "subject", "cwd", "sandbox-var", "fresh", "self-contained"} {
		if cmd.Flags().Changed(name) && !off[name] {
			p.Demands = append(p.Demands, name)
		}
	}
	if f.selfContained {
		p.Caution = "the call's files were inputs, with any that earlier calls and uploads left in its sandbox"
	}
	if f.bundle != "" {
		err = exportBundle(cmd.OutOrStdout(), f.bundle, last.envelope, names)
	}
	return p, err
}

// demandOf reads the demands once, as a file among them may be stdin or a pipe.
func (f *verifyFlags) demandOf(cmd *cobra.Command, all []*saved) error {
	demands, err := f.demands(cmd)
	if err != nil {
		return err
	}
	inputs := demands.Files
	for _, s := range all {
		demands.Files = nil
		for _, input := range inputs {
			input.Path = signedPath(input.Path, s.Receipt.Requested.Files)
			demands.Files = append(demands.Files, input)
		}
		if err := s.Receipt.Check(demands); err != nil {
			return s.blame(err)
		}
		if cmd.Flags().Changed("request") {
			if err := s.checkGradingRequest(f.request); err != nil {
				return err
			}
		}
	}
	return nil
}

// demands goes by whether a flag was given, so that an unset shell variable
// cannot turn a demand off.
func (f *verifyFlags) demands(cmd *cobra.Command) (receipt.Demands, error) {
	given := cmd.Flags().Changed
	d := receipt.Demands{Fresh: f.fresh, SelfContained: f.selfContained}
	if given("nonce") {
		d.Nonce = &f.nonce
	}
	if given("subject") {
		d.Subject = &f.subject
	}
	if given("cwd") {
		d.Cwd = &f.cwd
	}
	variables, err := parseVariables(cmd, "sandbox-var", f.sandboxVariables)
	if err != nil {
		return d, err
	}
	if given("sandbox-var") {
		d.SandboxVariables = new(receipt.VariablesDigest(variables))
	}
	if given("arg") {
		// A script with these arguments has the same digest of them, but it has code.
		d.Arguments, d.Code = new(receipt.ArgumentsDigest("", f.args)), receipt.Digest(nil)
	}
	for _, file := range []struct {
		flag, name string
		digest     *string
	}{{"code", f.code, &d.Code}, {"stdin", f.stdin, &d.Stdin}, {"stdout", f.stdout, &d.Stdout}, {"stderr", f.stderr, &d.Stderr}} {
		if given(file.flag) {
			if *file.digest, err = digestFile(file.name); err != nil {
				return d, err
			}
		}
	}
	inputs, err := listInputs(f.files)
	if err != nil {
		return d, err
	}
	for _, input := range inputs {
		digest, err := digestFile(input.local)
		if err != nil {
			return d, err
		}
		d.Files = append(d.Files, receipt.File{Path: input.path, SHA256: digest})
	}
	return d, nil
}

// signedPath lets the verifier keep a file in another folder than the caller
// did, as long as its name leaves no doubt about which input it is.
func signedPath(name string, inputs []receipt.File) string {
	var namesakes []string
	for _, input := range inputs {
		if input.Path == name {
			return name
		}
		if path.Base(input.Path) == path.Base(name) {
			namesakes = append(namesakes, input.Path)
		}
	}
	if len(namesakes) == 1 {
		return namesakes[0]
	}
	return name
}
