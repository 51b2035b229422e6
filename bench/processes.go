//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/receipt"
)

func processesOf(sandbox string) string { return "/api/v1/sandboxes/" + sandbox + "/processes" }

// checkEnd demands a signed exit code of 0.
func (s *server) checkEnd(reply []byte) error {
	var ended client.Process
	if err := json.Unmarshal(reply, &ended); err != nil || ended.Receipt == nil {
		return errors.Join(err, fmt.Errorf("the process has not ended: %.300s", reply))
	}
	signed, err := receipt.Open(*ended.Receipt, s.keys)
	if err == nil && (signed.Observed.ExitCode == nil || *signed.Observed.ExitCode != 0) {
		err = fmt.Errorf("%s ended as %s", ended.Command, signed.Observed.Status)
	}
	return err
}

func (s *server) runTrue() error {
	sandbox, err := s.notebook(printSum)
	if err != nil {
		return err
	}
	var replies [][]byte
	request := s.http.post(processesOf(sandbox)+"?wait=60", s.token, []byte(`{"argv": ["true"]}`))
	ours := task(func() error {
		reply, err := s.http.send(request)
		replies = append(replies, reply)
		return err
	})
	theirs := expect("", func() *exec.Cmd { return s.inBubblewrap("true") })
	err = versus("running `true` in a live sandbox", ours.times(200), "bubblewrap", theirs.times(200))
	for i := 0; err == nil && i < len(replies); i++ {
		err = s.checkEnd(replies[i])
	}
	return err
}

// fromProcess returns a task that follows so many bytes of a process's output.
func (s *server) fromProcess(sandbox string, size int64) task {
	start := s.http.post(processesOf(sandbox), s.token, fmt.Appendf(nil, `{"argv": ["head", "-c", "%d", "/dev/zero"]}`, size))
	return func() error {
		var started client.Process
		if reply, err := s.http.send(start); err != nil || json.Unmarshal(reply, &started) != nil {
			return errors.Join(err, errors.New("the process did not start"))
		}
		request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, s.url+processesOf(sandbox)+"/"+started.ID+"/output?offset=0&follow=true", nil)
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+s.token)
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if got, err := io.Copy(io.Discard, reply.Body); err != nil || got != size {
			return errors.Join(err, fmt.Errorf("%d bytes came from the process, not %d", got, size))
		}
		return nil
	}
}

func (b *bench) stdout() error {
	return b.tenfold("1 GB from a process's stdout", "a tenth", 1, func(s *server, times int) (task, error) {
		sandbox, err := s.notebook(printSum)
		return s.fromProcess(sandbox, int64(times)*100e6), err
	})
}
