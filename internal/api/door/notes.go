package door

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
)

// Notes says in words what other protocols have no field for: that a call was
// stopped, lost its variables, or had its output cut.
func Notes(res *client.Result) []string {
	var notes []string
	if stop := Stop(res); stop != "" {
		notes = append(notes, stop)
	} else if res.LimitHit != "" && res.LimitHit != "output_bytes" {
		notes = append(notes, "The code reached the sandbox's limit of "+res.LimitHit+".")
	}
	notes = append(notes, variableNotes(res)...)
	notes = append(notes, networkNotes(res.Network)...)
	if len(res.NotKept) > 0 {
		notes = append(notes, "The sandbox does not keep "+some(res.NotKept, 5, func(lost client.NotKept) string {
			return fmt.Sprintf("%.120q (%s)", lost.Path, lost.Reason)
		})+".")
	}
	for _, field := range slices.Sorted(maps.Keys(res.Truncated)) {
		if cut := res.Truncated[field]; field == "stdout" || field == "stderr" {
			notes = append(notes, fmt.Sprintf("Only the first %d of %d bytes of %s were kept.", cut.Kept, cut.Total, field))
		} else if field != "not_kept" {
			notes = append(notes, "Some "+field+" were past the limits, and were left out.")
		}
	}
	return notes
}

func variableNotes(res *client.Result) (notes []string) {
	if res.RolledBack {
		notes = append(notes, "Variables are as they were before this call.")
	}
	if res.StateLost {
		notes = append(notes, "The interpreter was restarted: variables and imports from earlier calls are gone. Files are kept.")
	}
	// Before the first loss, a restore brings back all that there was.
	if res.Restored && (res.StateLost || res.Generation > 1) {
		notes = append(notes, "This call began with the variables that were last saved. Any later changes to them are gone.")
	}
	if len(res.VariablesLost) > 0 {
		notes = append(notes, "These variables could not be kept: "+some(res.VariablesLost, 20, func(lost client.LostVariable) string {
			return fmt.Sprintf("%.80q (%.200s)", lost.Name, strings.Join(strings.Fields(lost.Reason), " "))
		})+".")
	}
	return notes
}

// ProcessNotes is Notes for what an ended process's status does not say.
func ProcessNotes(p *client.Process) (notes []string) {
	if p.OutputLeftOpen {
		notes = []string{"A background child of the command still runs. What it prints from now on is dropped, unless it is sent to a file."}
	}
	return append(notes, networkNotes(p.Network)...)
}

// networkNotes names the hosts that were refused, or could not be reached.
func networkNotes(contacts []client.Contact) []string {
	troubled := slices.DeleteFunc(slices.Clone(contacts), func(c client.Contact) bool { return c.Trouble() == "" })
	if len(troubled) == 0 {
		return nil
	}
	return []string{"Network: " + some(troubled, 5, client.Contact.Trouble) + "."}
}

// some describes the first items of a list.
func some[T any](items []T, most int, describe func(T) string) string {
	var parts []string
	for _, item := range items[:min(len(items), most)] {
		parts = append(parts, describe(item))
	}
	if len(items) > most {
		parts = append(parts, "and more")
	}
	return strings.Join(parts, ", ")
}

// Stop says why a call was ended from outside, or is empty if it was not.
func Stop(res *client.Result) string {
	switch res.Status {
	case client.StatusTimeout:
		if res.LimitHit == "cpu_seconds" {
			return "Timeout: the code was stopped at its limit of processor time."
		}
		return fmt.Sprintf("Timeout: the code was stopped after %.1f seconds.", res.Usage.WallMS/1000)
	case client.StatusOutOfMemory:
		return "Out of memory: the code was killed at the sandbox's limit."
	case client.StatusKilled:
		if res.LimitHit == client.LimitServerMemory {
			return "The code was killed because the server ran short of memory. Use less, or try again later."
		}
		return fmt.Sprintf("The code was killed by signal %d.", res.Signal)
	case client.StatusCancelled:
		return "The call was cancelled."
	}
	return ""
}

// ExitCode returns a result's ending as a shell would report it. It is 0 only
// if the code reached its end, or left with 0.
func ExitCode(res *client.Result) int {
	switch {
	case res.Status == client.StatusTimeout:
		return 124
	case res.Status == client.StatusOutOfMemory, res.Status == client.StatusCancelled:
		return 128 + 9
	case res.Status == client.StatusKilled:
		return 128 + res.Signal
	case res.ExitCode != nil && *res.ExitCode != 0:
		return *res.ExitCode
	case res.Status == client.StatusError:
		return 1
	}
	return 0
}

// Stderr returns all that a terminal would show of a call's troubles, and then notes.
func Stderr(res *client.Result, notes []string) string {
	text := res.Stderr
	add := func(lines string) {
		if text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		text += strings.TrimSuffix(lines, "\n") + "\n"
	}
	if traceback := UnprintedError(res); traceback != "" {
		add(traceback)
	}
	for _, note := range notes {
		add("[sealbox] " + note)
	}
	return text
}

// UnprintedError returns a call's traceback, unless stderr has it: a script prints its own, and a cell does not.
func UnprintedError(res *client.Result) string {
	if e := res.Error; e != nil && (e.Traceback == "" || !strings.Contains(res.Stderr, e.Traceback)) {
		return cmp.Or(e.Traceback, e.Name+": "+e.Message)
	}
	return ""
}
