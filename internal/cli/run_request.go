package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/limits"
)

const (
	mib          = 1 << 20
	maxRunCode   = 4 * mib
	maxRunInputs = 1024 * mib // stdin and files together, which are held in memory
)

// requestFlags are the flags of run that make up its request.
type requestFlags struct {
	code, stdin, nonce, language, cwd string
	files, variables                  []string
	limits                            limitFlags
}

func (f *requestFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.code, "code", "c", "", "run this `CODE` instead of a file")
	flags.StringArrayVar(&f.files, "file", nil, "copy the file or folder at `PATH` into the workspace; repeatable")
	flags.StringVar(&f.stdin, "stdin", "", "give the code this `FILE` as stdin, or yours with -")
	flags.StringArrayVar(&f.variables, "var", nil, "set an environment variable, as `NAME=VALUE`; repeatable")
	flags.StringVar(&f.cwd, "cwd", "", "run the code in this `DIR` of the sandbox (default: the workspace)")
	choiceVar(flags, &f.language, "language", "", "the code's `LANGUAGE`: python, bash, javascript or typescript (default: by its extension or #! line, else python)")
	flags.StringVar(&f.nonce, "nonce", "", "put this `NONCE` in the receipt")
	f.limits = limitFlags{}
	for _, l := range limits.All {
		if l.Flag != "" {
			f.limits.add(flags, l, l.Flag, "limit the "+l.About, l.Default, true)
		}
	}
}

func (f *requestFlags) build(cmd *cobra.Command, args []string) (req client.Request, err error) {
	req = client.Request{Nonce: f.nonce, Cwd: f.cwd, Args: args, Limits: f.limits.limits()}
	code := []byte(f.code)
	if !cmd.Flags().Changed("code") {
		if len(args) == 0 {
			return req, usageError(cmd, errors.New("there is nothing to run: name a FILE, or use -c CODE, or - for stdin"))
		}
		if args[0] == "-" && f.stdin == "-" {
			return req, errors.New("stdin cannot hold both the code and its input; put one of them in a file")
		}
		if code, err = readInput(args[0], maxRunCode); err != nil {
			return req, err
		}
		if req.Args = args[1:]; args[0] != "-" {
			req.Filename = strings.ToValidUTF8(filepath.Base(args[0]), "_")
		}
	}
	req.Language = cmp.Or(f.language, languageOf(req.Filename, code))
	if req.Code = string(code); !utf8.Valid(code) {
		req.Code, req.CodeBase64 = "", code
	}
	for _, text := range slices.Concat(req.Args, f.variables, f.files, []string{f.nonce, f.cwd}) {
		if !utf8.ValidString(text) {
			return req, fmt.Errorf("%q is not UTF-8", text)
		}
	}
	if req.Env, err = parseVariables(cmd, "var", f.variables); err != nil {
		return req, err
	}
	return req, f.readInputs(cmd, &req)
}

func (f *requestFlags) readInputs(cmd *cobra.Command, req *client.Request) (err error) {
	if cmd.Flags().Changed("stdin") {
		if req.StdinBase64, err = readInput(f.stdin, maxRunInputs); err != nil {
			return err
		}
	}
	inputs, err := listInputs(f.files)
	if err != nil {
		return err
	}
	total := len(req.StdinBase64)
	for _, input := range inputs {
		content, err := readInput(input.local, maxRunInputs)
		if err != nil {
			return err
		}
		if total += len(content); total > maxRunInputs {
			return fmt.Errorf("the inputs are larger than the limit of %s in all", formatSize(maxRunInputs))
		}
		req.Files = append(req.Files, client.InputFile{Path: input.path, ContentBase64: content})
	}
	return nil
}
