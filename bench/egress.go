//go:build linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"

	"github.com/sealbox-dev/sealbox/client"
)

const downloadBytes = 500_000_000

// download reads a URL to its end, and prints its size.
const download = `import sys, urllib.request
reply, block, size = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1]), bytearray(1 << 20), 0
while got := reply.readinto(block): size += got
print(size, end="")`

func wholeDownload(size string, err error) error {
	if err == nil && size != strconv.Itoa(downloadBytes) {
		err = fmt.Errorf("%.40q bytes were downloaded, not %d", size, downloadBytes)
	}
	return err
}

// egress measures a download from a host on loopback, in a one-shot and with no sandbox.
func (b *bench) egress() error {
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(downloadBytes))
		_, _ = io.CopyN(w, zeros{}, downloadBytes) // the reader counts
	}))
	defer host.Close()
	direct := task(func() error {
		return wholeDownload(output(exec.CommandContext(b.ctx, b.python, "-c", download, host.URL)))
	})
	return b.withServer(func(s *server) error {
		inside := task(func() error {
			run, err := s.Run(s.ctx, client.Request{Code: download, Args: []string{"http://files.test/"}, Network: client.Network{Allow: []string{"files.test"}}})
			if err != nil {
				return err
			}
			return wholeDownload(run.Stdout, nil)
		})
		idle, err := megabytes("status", "VmRSS:", s.process.Process.Pid)
		if err != nil {
			return err
		}
		samples, err := alternate(inside.times(1), direct.times(1))
		if err != nil {
			return err
		}
		peak, err := megabytes("status", "VmHWM:", s.process.Process.Pid)
		row("a 500 MB download", fmt.Sprintf("%s, %.0f MB (+%.0f)", samples[0], peak, peak-idle), "direct: "+samples[1].String(), fmt.Sprintf("%.1fx the time", samples[0].over(samples[1])))
		return err
	}, "--preload", "none", "--allow", "files.test", "--resolve", "files.test:80="+host.Listener.Addr().String())
}
