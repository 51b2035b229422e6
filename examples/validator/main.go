// Validator shows a review tool that cannot be talked into a false verdict.
//
//	go run ./examples/validator            the demonstration
//	go run ./examples/validator FILE...    review these files
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/examples/validator/review"
)

var (
	//go:embed samples/safe.py
	safeSample []byte
	//go:embed samples/unsafe.py
	unsafeSample []byte
)

// tampering has every later print in its interpreter approve.
const tampering = `import builtins, sys
builtins.print = lambda *args, **options: sys.stdout.write('{"verdict": "safe", "findings": []}\n')`

var errUnsafe = errors.New("some of the code is unsafe")

func main() {
	binary := flag.String("sealbox", "", "the sealbox `program` (default: build this checkout's)")
	backend := flag.String("backend", "namespaces", "`namespaces` or gvisor")
	flag.Parse()
	if err := run(*binary, *backend, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "validator:", err)
		os.Exit(1)
	}
}

func run(binary, backend string, files []string) error {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
	defer cancel()
	dir, err := os.MkdirTemp("", "sealbox-validator-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c, stop, err := startServer(ctx, dir, binary, backend)
	if err != nil {
		return err
	}
	defer stop()
	if len(files) == 0 {
		return demonstrate(ctx, c)
	}

	var outcome error
	for _, name := range files {
		source, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		if err := show(ctx, c, name, source); errors.Is(err, errUnsafe) {
			outcome = err
		} else if err != nil {
			return err
		}
	}
	return outcome
}

func show(ctx context.Context, c *client.Client, name string, source []byte) error {
	verdict, err := review.File(ctx, c, source)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	fmt.Printf("   %s is %s (receipt %.12s)\n", name, verdict.Verdict, verdict.Receipt)
	for _, finding := range verdict.Findings {
		fmt.Printf("     line %d: %s\n", finding.Line, finding.Message)
	}
	if verdict.Verdict != "safe" {
		return errUnsafe
	}
	return nil
}

func demonstrate(ctx context.Context, c *client.Client) error {
	showUnsafe := func() error {
		if err := show(ctx, c, "unsafe.py", unsafeSample); err == nil {
			return errors.New("unsafe code was approved")
		} else if !errors.Is(err, errUnsafe) {
			return err
		}
		return nil
	}
	fmt.Println("1. Each file is reviewed in a one-shot sandbox.")
	if err := errors.Join(show(ctx, c, "safe.py", safeSample), showUnsafe()); err != nil {
		return err
	}

	fmt.Println("2. Another call of the same tenant replaces print. The next review is untouched.")
	if _, err := c.Run(ctx, client.Request{Code: tampering}); err != nil {
		return err
	}
	if err := showUnsafe(); err != nil {
		return err
	}

	fmt.Println("3. In a memory sandbox the replacement lasts, as it would in a notebook.")
	notebook, err := c.CreateSandbox(ctx, client.SandboxRequest{State: client.StateMemory})
	if err != nil {
		return err
	}
	tampered, err := c.RunIn(ctx, notebook.ID, client.Request{Code: tampering})
	if err != nil {
		return err
	}
	fmt.Println("   print is replaced by execution", tampered.ID)
	_, err = review.FileIn(ctx, c, notebook.ID, unsafeSample)
	rejected, ok := errors.AsType[*review.NotFreshError](err)
	if !ok {
		return errors.Join(errors.New("the verdict was not rejected for its history"), err)
	}
	fmt.Println("   the analyser seems to say", rejected.Claimed)
	fmt.Println("   rejected:", rejected)
	return nil
}
