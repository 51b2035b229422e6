package cli

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/limits"
)

const maxNotKeptShown = 5

// remarks says what the output and the exit code do not.
func remarks(res *client.Result, hadStdin, saving bool) (notes []string) {
	hit := slices.IndexFunc(limits.All, func(l limits.Limit) bool { return l.Name == res.LimitHit && l.Advice != "" })
	switch {
	case res.LimitHit == client.LimitServerMemory:
		notes = append(notes, "the code was killed because the machine ran short of memory")
	case res.Status == client.StatusKilled:
		notes = append(notes, fmt.Sprintf("the code was killed by signal %d", res.Signal))
	case res.Status == client.StatusCancelled:
		notes = append(notes, "the call was cancelled")
	case hit >= 0:
		notes = append(notes, limits.All[hit].Advice+" with --"+limits.All[hit].Flag)
	case res.Error != nil && res.Error.Name == "EOFError" && !hadStdin:
		notes = append(notes, "the code's stdin was empty; give it one with --stdin FILE, or yours with --stdin -")
	case res.Error != nil:
		if name := leftBehind(res.Error); name != "" {
			notes = append(notes, name+" is not in the sandbox; copy it there with --file")
		}
	}
	for _, name := range []string{"stdout", "stderr"} {
		if t, ok := res.Truncated[name]; ok {
			notes = append(notes, fmt.Sprintf("%s was truncated to %d of %d bytes; keep more with --max-output", name, t.Kept, t.Total))
		}
	}
	for _, name := range []string{"displays", "files"} {
		if _, ok := res.Truncated[name]; ok {
			notes = append(notes, "some "+name+" were too many or too large to return")
		}
	}
	for i, lost := range res.NotKept {
		if i == maxNotKeptShown {
			notes = append(notes, fmt.Sprintf("%d more were not kept; --json lists them", len(res.NotKept)-i))
			break
		}
		notes = append(notes, fmt.Sprintf("%q was not kept: %s", lost.Path, lost.Reason))
	}
	for _, contact := range res.Network {
		if trouble := contact.Trouble(); trouble != "" {
			notes = append(notes, trouble)
		}
	}
	if res.StateLost {
		notes = append(notes, "the sandbox's variables were lost")
	}
	if res.Restored {
		notes = append(notes, "the interpreter was rebuilt from the variables that were last saved")
	}
	if res.RolledBack {
		notes = append(notes, "the variables are as they were before this call")
	}
	for i, lost := range res.VariablesLost {
		if i == maxNotKeptShown {
			notes = append(notes, fmt.Sprintf("%d more variables were lost; --json lists them", len(res.VariablesLost)-i))
			break
		}
		notes = append(notes, fmt.Sprintf("the variable %q was lost: %s", lost.Name, lost.Reason))
	}
	if made := len(res.Files) + len(res.Displays); made > 0 && !saving && res.Generation == 0 {
		notes = append(notes, fmt.Sprintf("files and figures were not saved (%d); keep them with --out DIR", made))
	}
	return notes
}

// leftBehind returns the file or module that the code missed, if it is in the current folder.
func leftBehind(e *client.Exception) string {
	_, name, _ := strings.Cut(strings.TrimSuffix(e.Message, "'"), "'")
	for _, candidate := range map[string][]string{"FileNotFoundError": {name}, "ModuleNotFoundError": {name + ".py", name}}[e.Name] {
		if !filepath.IsLocal(candidate) {
			continue
		}
		if _, err := os.Stat(candidate); err == nil {
			return candidate
		}
	}
	return ""
}

// missesStdin reports whether input was redirected to code that seems to want
// it. It is not passed on unasked, as a pipe that stays open would stall the call.
func missesStdin(code []byte) bool {
	if !bytes.Contains(code, []byte("stdin")) && !bytes.Contains(code, []byte("fileinput")) {
		return false // input() fails loudly
	}
	info, err := os.Stdin.Stat() // closed if the code came from there
	return err == nil && (info.Mode()&os.ModeNamedPipe != 0 || info.Mode().IsRegular() && info.Size() > 0)
}
