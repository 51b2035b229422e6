package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/receipt"
)

// startServer runs a server on loopback with its data in dir. A real tool is
// given a URL, a token and the public key instead.
func startServer(ctx context.Context, dir, binary, backend string) (c *client.Client, stop func(), err error) {
	if binary == "" {
		binary = filepath.Join(dir, "sealbox")
		build := exec.CommandContext(ctx, "go", "build", "-o", binary, "github.com/sealbox-dev/sealbox/cmd/sealbox")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if said, err := build.CombinedOutput(); err != nil {
			return nil, nil, fmt.Errorf("building sealbox (run this in a checkout, or pass -sealbox): %w\n%s", err, said)
		}
	}
	sealbox := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, binary, args...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "SEALBOX_HOME="+filepath.Join(dir, "home")), os.Stderr
		return cmd
	}
	token, err := sealbox("token", "create", "--tenant", "reviews").Output()
	if err != nil {
		return nil, nil, err
	}
	public, err := sealbox("key", "public").Output()
	if err != nil {
		return nil, nil, err
	}
	keys, err := receipt.ParseKeys(public)
	if err != nil {
		return nil, nil, err
	}
	url, stop, err := listen(sealbox("serve", "--listen", "127.0.0.1:0", "--backend", backend))
	if err != nil {
		return nil, nil, err
	}
	if c, err = client.New(url, client.Options{Token: strings.TrimSpace(string(token)), Keys: keys}); err != nil {
		stop()
	}
	return c, stop, err
}

func listen(server *exec.Cmd) (url string, stop func(), err error) {
	log, err := server.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	server.Stderr = server.Stdout
	if err := server.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		_ = server.Process.Signal(os.Interrupt)
		_ = server.Wait()
	}
	var said strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(log, &said)); lines.Scan(); {
		if _, url, found := strings.Cut(lines.Text(), "sealbox is listening on "); found {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return url, stop, nil
		}
	}
	stop()
	return "", nil, errors.New("the server did not start: " + said.String())
}
