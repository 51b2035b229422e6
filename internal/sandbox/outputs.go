package sandbox

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/box"
	"github.com/sealbox-dev/sealbox/internal/guest"
	"github.com/sealbox-dev/sealbox/internal/workspace"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Bounds on the paths that one result or receipt lists. Without them a guest
// could fill the ledger's disk with names. A sandbox keeps what is not listed too.
const (
	maxListed      = 100_000
	maxListedBytes = 4 << 20
	maxNotKept     = 100
)

// Outputs are what a call did to its sandbox, as its result and its receipt tell it.
type Outputs struct {
	generation  int64
	stateLost   bool
	interrupted bool // there may have been more files

	inherited, restored, rolledBack bool
	lostVariables                   []guest.Lost

	files   []*change
	removed []string
	notKept []client.NotKept
	lost    int64  // files that a one-shot made and cannot return
	limit   string // that left something out
}

// skip notes something that is not kept.
func (o *Outputs) skip(path, reason string) {
	if reason == workspace.ReasonBytes || reason == workspace.ReasonEntries {
		o.limit = cmp.Or(o.limit, reason)
	}
	if reason != workspace.ReasonCache {
		o.notKept = append(o.notKept, client.NotKept{Path: workspace.Text(path), Reason: reason})
	}
}

// listed returns those of the items that may be listed, in the order of their
// paths as text. If that is not all, it prefers the ones in emptier folders.
func listed[T any](items []T, pathOf func(T) string) []T {
	type row struct {
		item T
		text string
		size int
	}
	rows, crowds, total := make([]row, len(items)), map[string]int{}, 0
	for i, item := range items {
		text := workspace.Text(pathOf(item))
		encoded, _ := json.Marshal(text) // a string always encodes
		rows[i], total = row{item, text, len(encoded)}, total+len(encoded)
		top, _, _ := strings.Cut(text, "/")
		crowds[top]++
	}
	if len(rows) > maxListed || total > maxListedBytes {
		crowd := func(r row) int { top, _, _ := strings.Cut(r.text, "/"); return crowds[top] }
		slices.SortStableFunc(rows, func(a, b row) int { return cmp.Or(crowd(a)-crowd(b), a.size-b.size) })
		for total > maxListedBytes || len(rows) > maxListed {
			total, rows = total-rows[len(rows)-1].size, rows[:len(rows)-1]
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int { return strings.Compare(a.text, b.text) })
	rows = slices.CompactFunc(rows, func(a, b row) bool { return a.text == b.text })
	items = make([]T, len(rows))
	for i, r := range rows {
		items[i] = r.item
	}
	return items
}

// Describe puts them into a result, and names the limit that left something out, if one did.
func (o *Outputs) Describe(result *client.Result, said *guest.Report) (limit string) {
	result.Inherited, result.Restored, result.RolledBack = o.inherited, o.restored, result.RolledBack || o.rolledBack
	lost := slices.Concat(said.Lost, o.lostVariables)
	for _, variable := range lost[:min(len(lost), guest.MaxLost)] {
		result.VariablesLost = append(result.VariablesLost, client.LostVariable(variable))
	}
	Truncate(&result.Truncated, "variables_lost", int64(len(result.VariablesLost)), said.LostTotal+int64(len(o.lostVariables)))
	result.Generation, result.StateLost, result.Files, result.NotKept = o.generation, o.stateLost, o.listFiles(), o.listNotKept()
	total := int64(len(o.files)) + o.lost
	if o.interrupted {
		total++
	}
	Truncate(&result.Truncated, "files", int64(len(result.Files)), total)
	Truncate(&result.Truncated, "not_kept", int64(len(result.NotKept)), int64(len(o.notKept)))
	return o.limit
}

// Stopped returns the status of a call or a process that was ended from outside, and the limit that did it. Both are empty if it was not.
func Stopped(why box.Stop) (status client.Status, limit string) {
	switch why {
	case box.StopTimeout:
		return client.StatusTimeout, "timeout_seconds"
	case box.StopCPU:
		return client.StatusTimeout, "cpu_seconds"
	case box.StopToolWait:
		return client.StatusTimeout, "tool_wait_seconds"
	case box.StopMemory:
		return client.StatusOutOfMemory, "memory_mib"
	case box.StopServerMemory:
		return client.StatusKilled, client.LimitServerMemory
	case box.StopCancel:
		return client.StatusCancelled, ""
	case box.NotStopped:
	}
	return "", ""
}

// Truncate notes that a field has less than there was, if it has.
func Truncate(notes *map[string]client.Truncation, field string, kept, total int64) {
	if total <= kept {
		return
	}
	if *notes == nil {
		*notes = map[string]client.Truncation{}
	}
	(*notes)[field] = client.Truncation{Kept: kept, Total: total}
}

func (o *Outputs) listFiles() []client.OutputFile {
	files := make([]client.OutputFile, 0, len(o.files))
	for _, c := range listed(o.files, func(c *change) string { return c.Path }) {
		files = append(files, client.OutputFile{
			Path: workspace.Text(c.Path), Size: c.Size, SHA256: c.SHA256, Content: c.content, Omitted: c.content == nil,
		})
	}
	return files
}

func (o *Outputs) listRemoved() []string {
	paths := listed(o.removed, func(path string) string { return path })
	for i, path := range paths {
		paths[i] = workspace.Text(path)
	}
	return paths
}

func (o *Outputs) listNotKept() []client.NotKept { return o.notKept[:min(len(o.notKept), maxNotKept)] }

// signedFiles lists the files among some entries for a receipt.
func signedFiles(entries []workspace.Entry) (files []receipt.File) {
	entries = slices.DeleteFunc(slices.Clone(entries), func(entry workspace.Entry) bool { return entry.Kind != workspace.File })
	for _, file := range listed(entries, func(file workspace.Entry) string { return file.Path }) {
		files = append(files, receipt.File{Path: workspace.Text(file.Path), Size: file.Size, SHA256: file.SHA256})
	}
	return files
}
