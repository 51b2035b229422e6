package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

const sigint = 2

// status says how a call ended. What was observed overrides what was reported.
func status(seen *box.Outcome, said *guest.Report) client.Status {
	if stopped, _ := sandbox.Stopped(seen.Stop); stopped != "" {
		return stopped
	}
	failed := seen.ExitCode != nil && *seen.ExitCode != 0
	switch {
	case seen.Signal == sigint && said.Exception != nil && said.Exception.Name == "KeyboardInterrupt":
		return client.StatusError // Python ends so after that one exception
	case seen.Signal != 0:
		return client.StatusKilled
	case said.Exception != nil:
		return client.StatusError
	case said.Ended && said.Exit == nil && !failed && !seen.StateLost && !seen.RolledBack:
		return client.StatusOK
	}
	return client.StatusExited
}

// limitHit names the limit that ended a call, or else one that it ran into.
func limitHit(seen *box.Outcome, ofFiles string, outputCut bool) string {
	switch _, limit := sandbox.Stopped(seen.Stop); {
	case limit != "":
		return limit
	case seen.ProcessesHit:
		return "processes"
	case seen.EntriesHit:
		return workspace.ReasonEntries
	case seen.BytesHit:
		return workspace.ReasonBytes
	case ofFiles != "":
		return ofFiles
	case outputCut:
		return "output_bytes"
	}
	return ""
}

// result puts together all of a result but its envelope.
func (o *output) result(id string, seen box.Outcome, outputs *sandbox.Outputs) (result *client.Result, completed bool) {
	said := o.report.Report()
	result = &client.Result{
		ID: id, Status: status(&seen, &said), ExitCode: seen.ExitCode, Signal: seen.Signal,
		Value: said.Value, RolledBack: seen.RolledBack,
		Usage: client.Usage{WallMS: milliseconds(seen.Wall), CPUMS: milliseconds(seen.CPU), PeakMemoryBytes: seen.PeakMemoryBytes},
	}
	if result.Status == client.StatusExited {
		result.ExitCode = cmp.Or(seen.ExitCode, said.Exit)
	}
	// The KeyboardInterrupt with which a cell was stopped shows where it was.
	if said.Exception != nil && (result.Status == client.StatusError || seen.Stop != box.NotStopped) {
		result.Error = (*client.Exception)(said.Exception)
	}
	for _, bundle := range said.Displays {
		result.Displays = append(result.Displays, bundle)
	}
	result.SetOutput(o.streams[0], o.streams[1])
	if slices.ContainsFunc(o.order, func(part client.Part) bool { return part.Type != o.order[0].Type }) {
		result.Order = o.order
	}
	sandbox.Truncate(&result.Truncated, "stdout", int64(len(o.streams[0])), seen.StdoutTotal)
	sandbox.Truncate(&result.Truncated, "stderr", int64(len(o.streams[1])), seen.StderrTotal)
	outputCut := result.Truncated != nil
	result.LimitHit = limitHit(&seen, outputs.Describe(result, &said), outputCut)
	if kept := int64(len(result.Displays)); said.Cut {
		sandbox.Truncate(&result.Truncated, "displays", kept, kept+1) // how many more there were is not known
	}
	return result, said.Ended
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
