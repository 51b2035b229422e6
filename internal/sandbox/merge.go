package sandbox

import (
	"cmp"
	"io"
	"slices"

	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

// A merge puts a guest's changes into a sandbox's manifest. It needs the sandbox's mu.
type merge struct {
	Outputs
	sandbox *Sandbox
	edit    *workspace.Edit
	// uploadsWin passes over a change at a path that the API has changed meanwhile.
	uploadsWin bool
	careful    bool            // it checks that each change fits
	written    map[string]bool // true if put, false if left out
	differing  []string        // paths at which the box has something that the manifest lacks
	// The box tells a rename as a removal and a new file, so metadata follows a file's content and time.
	removedMetadata map[version]string
}

type version struct {
	digest   string
	modified int64
}

func versionOf(file workspace.Entry) version { return version{file.SHA256, file.ModTime.UnixNano()} }

// merge applies first and then the changes, as one edit. The box has held the
// changes to the limits, but uploads may have taken the same room meanwhile.
func (s *Sandbox) merge(first func(*workspace.Edit), changes []*change, uploadsWin bool) *merge {
	room := s.room()
	for careful := false; ; careful = true {
		m := &merge{sandbox: s, edit: s.files.Edit(), uploadsWin: uploadsWin, careful: careful, written: map[string]bool{}, removedMetadata: map[version]string{}}
		first(m.edit)
		ample := workspace.Usage{Bytes: 3 * room.Bytes, Entries: 3 * room.Entries, Names: 3 * room.Names}
		for i := 0; i < len(changes) && (careful || s.files.Usage().Excess(ample) == ""); i++ {
			m.apply(changes[i])
		}
		if careful || s.files.Usage().Excess(room) == "" {
			return m
		}
		m.edit.Undo()
	}
}

func (m *merge) apply(c *change) {
	s := m.sandbox
	old, existed := m.edit.Get(c.Path)
	switch {
	case c.Op == workspace.Skip:
		if m.skip(c.Path, c.Reason); s.shared() {
			m.differing = append(m.differing, c.Path)
		}
	case c.Op == workspace.Remove:
		m.remove(c.Path)
	case m.uploadsWin && s.overtaken(c.Path):
		if s.displaced(c.Entry) {
			m.skip(c.Path, workspace.ReasonReplaced)
		}
	case c.Op == workspace.Touch:
		if existed && old.Kind == workspace.File && !s.isStale(c.Path) {
			old.Mode, old.ModTime = c.Mode, c.ModTime
			m.edit.Put(old)
		}
	default:
		reason := m.put(c)
		if m.written[c.Path] = reason == ""; reason != "" {
			m.skip(c.Path, reason)
			m.differing = append(m.differing, c.Path)
			return
		}
		now, _ := m.edit.Get(c.Path)
		isOutput := now.Kind == workspace.File && workspace.Below(c.Path, workspace.Root)
		if isOutput && (now.SHA256 != old.SHA256 || now.Executable() != old.Executable()) {
			m.files = append(m.files, &change{workspace.Change{Entry: now}, c.content})
		}
	}
}

// put returns why an entry cannot be kept, or "" once it is.
func (m *merge) put(c *change) (reason string) {
	s, entry := m.sandbox, c.Entry
	if s.shared() && !workspace.KeptWhenShared(entry.Path, entry.Kind) {
		return workspace.ReasonHome
	}
	if old, _ := m.edit.Get(entry.Path); entry.Kind == workspace.File {
		entry.Metadata = cmp.Or(m.removedMetadata[versionOf(entry)], old.Metadata)
	}
	if m.careful {
		if reason = m.excess(entry); reason != "" {
			return reason
		}
	}
	if c.Op == workspace.Put {
		m.edit.Put(entry)
		return ""
	}
	// The manifest has the box's file only if nothing else has taken its place.
	if put, tried := m.written[c.Target]; !put && (tried || s.isStale(c.Target)) || !m.edit.Link(c.Path, c.Target) {
		return workspace.ReasonReplaced
	}
	return ""
}

func (m *merge) excess(entry workspace.Entry) string {
	if put, tried := m.written[workspace.Parent(entry.Path)]; tried && !put {
		return m.limit
	}
	used := m.edit.Usage()
	old, existed := m.edit.Get(entry.Path)
	if existed && entry.Footprint() <= old.Footprint() && !old.Linked {
		return ""
	}
	if used.Bytes += entry.Footprint(); !existed {
		used.Entries, used.Names = used.Entries+1, used.Names+entry.TextBytes()
	} else if !old.Linked {
		used.Bytes -= old.Footprint()
	}
	return used.Excess(m.sandbox.room())
}

// remove spares what was uploaded meanwhile, and the folders that hold it.
func (m *merge) remove(path string) {
	for _, entry := range slices.Backward(m.edit.Tree(path)) {
		if !m.sandbox.isStale(entry.Path) {
			if m.edit.Remove(entry.Path); entry.Metadata != "" {
				m.removedMetadata[versionOf(entry)] = entry.Metadata
			}
			m.removed = append(m.removed, entry.Path)
		}
	}
}

// inline reads the content of outputs that did not come with any: hard links, and files saved earlier.
// One that the server has no memory for is listed as omitted, and can be fetched.
func (m *merge) inline(account *memory.Account, room int64) {
	for _, c := range m.files {
		if c.content != nil || c.Size > room || account.TakeNow(memory.Result, c.Size) != nil {
			continue
		}
		if blob, err := m.sandbox.blobs.Content(c.Entry); err == nil {
			content := make([]byte, c.Size)
			if _, err := io.ReadFull(blob, content); err == nil {
				c.content, room = content, room-c.Size
			}
			_ = blob.Close()
		}
	}
}

// settleCopy has the box's copy brought into line with what was kept, once that is stored.
func (m *merge) settleCopy() {
	s := m.sandbox
	for _, path := range m.differing {
		// In a folder, what is not kept has no name to remove it by.
		if entry, _ := s.files.Get(path); entry.Kind == workspace.Folder && s.shared() {
			s.on(copyTainted)
		}
		s.markStale(path)
	}
}
