package native

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
)

const longestWait = time.Hour

var waits = takes("wait", "number", "Seconds to wait for the process's end before answering, at most 3600.")

func (x *exchange) process() (*sandbox.Process, error) {
	return x.Engine.Process(x.r.Context(), x.Principal, x.id(), x.r.PathValue("process"))
}

func (x *exchange) wait() (time.Duration, error) {
	seconds, err := strconv.ParseFloat(cmp.Or(x.query.Get("wait"), "0"), 64)
	if err != nil || !(seconds >= 0) {
		return 0, door.Invalidf("wait must be a number of seconds")
	}
	return time.Duration(min(seconds, longestWait.Seconds()) * float64(time.Second)), nil
}

func (x *exchange) describeAfter(wait time.Duration, p *sandbox.Process) (client.Process, error) {
	patience, cancel := context.WithTimeout(x.r.Context(), wait)
	defer cancel()
	p.Wait(patience)
	return p.Info(x.r.Context())
}

func startProcess(x *exchange, request *client.ProcessRequest) (client.Process, error) {
	wait, err := x.wait()
	if x.given["timeout_seconds"] != nil && request.TimeoutSeconds <= 0 {
		err = door.Invalidf("timeout_seconds must be above zero: leave it out for the default")
	}
	if err != nil {
		return client.Process{}, err
	}
	p, err := x.Engine.Start(x.r.Context(), x.Principal, x.id(), *request, nil)
	if err != nil {
		return client.Process{}, err
	}
	x.w.Header().Set("Location", prefix+"/sandboxes/"+x.id()+"/processes/"+p.ID)
	if wait == 0 {
		return p.AsStarted(), nil
	}
	return x.describeAfter(wait, p)
}

func getProcess(x *exchange, _ *nothing) (client.Process, error) {
	p, missing := x.process()
	wait, bad := x.wait()
	if err := cmp.Or(missing, bad); err != nil {
		return client.Process{}, err
	}
	return x.describeAfter(wait, p)
}

func listProcesses(x *exchange, _ *nothing) (client.ProcessList, error) {
	all, err := x.Engine.Processes(x.r.Context(), x.Principal, x.id())
	list := client.ProcessList{Processes: make([]client.Process, len(all))}
	for i := 0; err == nil && i < len(all); i++ {
		list.Processes[i], err = all[i].Info(x.r.Context())
		list.Processes[i].Receipt = nil
	}
	return list, err
}

func readOutput(x *exchange, _ *nothing) (_ rawBytes, err error) {
	query := sandbox.OutputQuery{Stream: cmp.Or(x.query.Get("stream"), client.EventStdout), Offset: sandbox.FromFirstHeld}
	p, err := x.process()
	if err == nil {
		query.Follow, err = x.flag("follow")
	}
	if err == nil && x.query.Has("offset") {
		if query.Offset, err = strconv.ParseInt(x.query.Get("offset"), 10, 64); err != nil || query.Offset < 0 {
			err = door.Invalidf("offset must be a whole number, and not negative")
		}
	}
	if err != nil {
		return rawBytes{}, err
	}
	output, err := x.Engine.Output(x.r.Context(), p, query)
	if err != nil {
		return rawBytes{}, err
	}
	defer output.Close()
	x.beginDownload(fileType)
	x.w.Header().Set(client.HeaderOffset, strconv.FormatInt(output.Offset, 10))
	x.w.Header().Set("Cache-Control", "no-store")
	x.w.Header().Set("X-Accel-Buffering", "no") // for nginx
	for buf := make([]byte, 64<<10); err == nil; {
		if query.Follow {
			_ = http.NewResponseController(x.w).Flush() // a failure ends the request's context
		}
		var n int
		if n, err = output.Read(buf); n > 0 {
			_, err = x.w.Write(buf[:n])
		}
	}
	if !errors.Is(err, io.EOF) {
		panic(http.ErrAbortHandler) // a part of the output must not pass for the whole
	}
	return rawBytes{}, nil
}

func sendInput(x *exchange, _ *rawBytes) (nothing, error) {
	p, missing := x.process()
	closes, bad := x.flag("close")
	if err := cmp.Or(missing, bad); err != nil {
		return nothing{}, err
	}
	input, err := api.ReadBody(x.r, x.Engine.Settings().Bounds.InlineBytes)
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, x.Engine.Tell(x.r.Context(), x.Principal, x.id(), p, sandbox.Order{Stdin: input, Close: closes})
}

// signalNames are Linux's, in the order of their numbers.
var signalNames = strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
	CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`)

func signalProcess(x *exchange, request *client.SignalRequest) (nothing, error) {
	p, err := x.process()
	if err != nil {
		return nothing{}, err
	}
	for i, name := range signalNames {
		if given := strings.TrimPrefix(strings.ToUpper(request.Signal), "SIG"); given == name || given == strconv.Itoa(i+1) {
			return nothing{}, x.Engine.Tell(x.r.Context(), x.Principal, x.id(), p, sandbox.Order{Signal: syscall.Signal(i + 1)})
		}
	}
	return nothing{}, door.Invalidf("the signal %.40q is not known: use a name such as TERM, INT or KILL", request.Signal)
}

func resizeTerminal(x *exchange, size *client.Terminal) (nothing, error) {
	p, err := x.process()
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, x.Engine.Resize(p, *size)
}
