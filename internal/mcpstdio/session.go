package mcpstdio

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/mcp"
)

// maxFreshBytes bounds the shared files that are sent in a one-shot's request.
const maxFreshBytes = 32 << 20

// session is one sandbox of a client on stdio, and its view of the shared
// folder. The sandbox is made on first use, and again if it has ended.
type session struct {
	service mcp.Service
	wanted  client.SandboxRequest
	folder  *folder // nil if none is shared
	id      atomic.Pointer[string]
	// hasCommands says that files may change without any result listing them.
	hasCommands atomic.Bool

	turn        chan struct{} // held to use what follows
	stopRenewal func()
	sent        map[string]version // the folder's files, as the sandbox was last given them
	seen        map[string]string  // the digests of the sandbox's files, as they were last sent or met
	notes       []string           // for the model, with the reply at hand
}

func (s *session) close() {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.stopRenewal()
	if id := s.id.Swap(nil); id != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		s.collect(ctx, *id)
		_ = s.service.DeleteSandbox(ctx, *id) // or else it expires
	}
}

func (s *session) owns(id string) bool {
	own := s.id.Load()
	return own != nil && *own == id
}

func (s *session) notef(format string, args ...any) {
	const most = 20
	if len(s.notes) < most {
		s.notes = append(s.notes, fmt.Sprintf(format, args...))
	} else if len(s.notes) == most {
		s.notes = append(s.notes, "More notes like these are left out.")
	}
}

// exclusively runs work in the session's turn. If it fails, its notes wait for the next reply.
func (s *session) exclusively(ctx context.Context, work func() error) (notes []string, err error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := work(); err != nil {
		return nil, err
	}
	notes, s.notes = s.notes, nil
	return notes, nil
}

// Use runs work on the sandbox, brought up to date with the folder.
func (s *session) Use(ctx context.Context, work func(id string) error) (notes []string, err error) {
	attempt := func() error {
		id, err := s.sandbox(ctx)
		if err == nil {
			err = s.send(ctx, id)
		}
		if err == nil {
			err = work(id)
			s.collect(context.WithoutCancel(ctx), id)
		}
		return err
	}
	return s.exclusively(ctx, func() error {
		err := attempt()
		if id := s.id.Load(); id != nil && hasCode(err, client.CodeNotFound) && s.hasEnded(ctx, *id) {
			s.id.Store(nil)
			s.notef("The sandbox had ended. This is a new one, without the earlier variables.")
			return attempt()
		}
		return err
	})
}

func (s *session) hasEnded(ctx context.Context, id string) bool {
	for _, err := range s.service.Files(ctx, id) {
		return hasCode(err, client.CodeNotFound)
	}
	return false
}

func (s *session) sandbox(ctx context.Context) (string, error) {
	if id := s.id.Load(); id != nil {
		return *id, nil
	}
	made, err := s.service.CreateSandbox(ctx, s.wanted)
	if err != nil {
		return "", err
	}
	s.id.Store(&made.ID)
	s.sent, s.seen = map[string]version{}, map[string]string{}
	s.stopRenewal()
	renewing, stop := context.WithCancel(context.Background())
	s.stopRenewal = stop
	go s.renew(renewing, made.ID, max(made.ExpiresAt.Sub(made.CreatedAt).Truncate(time.Second), time.Second))
	return made.ID, nil
}

// renew keeps the sandbox alive for as long as this process is.
func (s *session) renew(ctx context.Context, id string, life time.Duration) {
	ticker := time.NewTicker(life / 4)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if _, err := s.service.SetTTL(ctx, id, life); hasCode(err, client.CodeNotFound) {
				return // after any other failure, the next tick tries again
			}
		case <-ctx.Done():
			return
		}
	}
}

func (s *session) Run(ctx context.Context, req client.Request) (call mcp.Outcome, err error) {
	call.Notes, err = s.Use(ctx, func(id string) (err error) {
		call.Sandbox = id
		if call.Result, err = s.service.Run(ctx, id, req); err == nil {
			s.Wrote(context.WithoutCancel(ctx), id, call.Result.Files...)
		}
		return err
	})
	return call, err
}

// RunFresh runs a one-shot, with the folder's files as its input.
func (s *session) RunFresh(ctx context.Context, req client.Request) (call mcp.Outcome, err error) {
	req.Environment = s.wanted.Environment
	if s.folder == nil {
		call.Result, err = s.service.Run(ctx, "", req)
		return call, err
	}
	req.InlineFiles = new(true)
	call.Notes, err = s.exclusively(ctx, func() (err error) {
		found, room := s.folder.scan(s.notef), int64(maxFreshBytes)
		for _, name := range slices.Sorted(maps.Keys(found)) {
			if found[name].size > room {
				s.notef("%s was not copied in: a fresh call takes %d MiB of the folder.", name, maxFreshBytes>>20)
				continue
			}
			content, err := s.folder.root.ReadFile(name)
			if err != nil {
				s.notef("%s was not copied in: %v.", name, err)
				continue
			}
			room -= int64(len(content))
			req.Files = append(req.Files, client.InputFile{Path: name, ContentBase64: content})
		}
		if call.Result, err = s.service.Run(ctx, "", req); err == nil {
			s.saveOver(ctx, "", call.Result.Files, found)
		}
		return err
	})
	return call, err
}

// send gives the sandbox what has changed in the folder.
func (s *session) send(ctx context.Context, id string) error {
	if s.folder == nil {
		return nil
	}
	found := s.folder.scan(s.notef)
	for name := range s.sent {
		if _, there := found[name]; there || s.folder.isFile(name) {
			continue
		}
		if err := s.service.DeleteFile(ctx, id, name); err != nil && !hasCode(err, client.CodeNotFound) {
			return err
		}
		delete(s.sent, name)
		delete(s.seen, name)
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if sent, ok := s.sent[name]; ok && sent == found[name] {
			continue
		}
		file, err := s.folder.root.Open(name)
		if err == nil {
			var put *client.FileInfo
			put, err = s.service.PutFile(ctx, id, name, file)
			file.Close()
			if err == nil {
				s.seen[name] = put.SHA256
			} else if !isAboutTheFile(err) {
				return err
			}
		}
		if err != nil {
			s.notef("%s was not copied in: %v.", name, err)
		}
		s.sent[name] = found[name]
	}
	return nil
}

// isAboutTheFile tells a refusal of one upload from a failure that the next would meet too.
func isAboutTheFile(err error) bool {
	return hasCode(err, client.CodeInvalidRequest, client.CodeTooLarge, client.CodePolicyDenied, client.CodeConflict)
}

// Wrote saves the sandbox's new files to the folder.
func (s *session) Wrote(ctx context.Context, id string, files ...client.OutputFile) {
	if s.folder != nil {
		s.saveOver(ctx, id, files, s.sent)
		for _, file := range files {
			s.seen[file.Path] = file.SHA256
		}
	}
}

func (s *session) ExpectWrites() { s.hasCommands.Store(true) }

// collect saves to the folder what commands have written.
func (s *session) collect(ctx context.Context, id string) {
	if s.folder == nil || !s.hasCommands.Load() {
		return
	}
	var changed []client.OutputFile
	for file, err := range s.service.Files(ctx, id) {
		if err != nil {
			s.notef("Files may not have been saved to the user's folder: %v.", err)
			break
		}
		if s.seen[file.Path] != file.SHA256 && !slices.ContainsFunc(strings.Split(file.Path, "/"), isPrivate) {
			changed = append(changed, client.OutputFile{Path: file.Path, Size: file.Size, SHA256: file.SHA256, Omitted: true})
		}
	}
	s.Wrote(ctx, id, changed...)
}

// saveOver replaces only the versions that the code was given, and records the new ones there.
func (s *session) saveOver(ctx context.Context, id string, files []client.OutputFile, given map[string]version) {
	for _, file := range files {
		saved, err := s.folder.save(file, given[file.Path], func() (io.ReadCloser, error) {
			switch {
			case !file.Omitted:
				return io.NopCloser(bytes.NewReader(file.Content)), nil
			case id == "":
				return nil, errors.New("it is too large to come back from a fresh call")
			}
			return s.service.GetFile(ctx, id, file.Path)
		})
		if err == nil {
			given[file.Path] = saved
		} else if !errors.Is(err, errCache) {
			s.notef("%s was not saved to the user's folder: %v.", file.Path, err)
		}
	}
}

func hasCode(err error, codes ...string) bool {
	problem, ok := errors.AsType[*client.Problem](err)
	return ok && slices.Contains(codes, problem.Code)
}
