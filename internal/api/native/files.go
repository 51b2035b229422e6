package native

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

func (x *exchange) path() string { return x.r.PathValue("path") }

func listFiles(x *exchange, _ *nothing) (page client.FilePage, err error) {
	query := sandbox.FileQuery{Folder: x.query.Get("path")}
	if query.All, err = x.flag("all"); err != nil {
		return page, err
	}
	found, next, err := x.Engine.Files(x.r.Context(), x.Principal, x.id(), query, x.page)
	page = client.FilePage{Files: make([]client.FileInfo, len(found)), NextCursor: next}
	for i, file := range found {
		if page.Files[i] = door.FileInfo(file); query.All {
			describeEntry(&page.Files[i], file)
		}
	}
	return page, err
}

func describeEntry(info *client.FileInfo, entry workspace.Entry) {
	info.Type = [...]string{workspace.File: client.TypeFile, workspace.Folder: client.TypeFolder, workspace.Link: client.TypeLink}[entry.Kind]
	info.Mode, info.Target, info.ModifiedAt = workspace.Octal(entry.Mode), workspace.Text(entry.Target), door.ModTime(entry)
}

// upload returns a request's body as one for a path.
func (x *exchange) upload(path string) (sandbox.Upload, error) {
	if x.r.Header.Get("Content-Range") != "" || x.r.Header.Get("Content-Encoding") != "" {
		return sandbox.Upload{}, door.Invalidf("send the whole file as it is, with no Content-Range or Content-Encoding")
	}
	return sandbox.Upload{Path: path, Content: api.Body(x.r), Size: x.r.ContentLength}, nil
}

// bodyProblem prefers the body's own account of a failure, such as that it came too slowly.
func bodyProblem(err error) error {
	if failed, ok := errors.AsType[*problem.Error](err); ok {
		if why, ok := errors.AsType[*client.Problem](failed.Cause); ok {
			return why
		}
	}
	return err
}

func putFile(x *exchange, _ *rawBytes) (client.FileInfo, error) {
	upload, err := x.upload(x.path())
	if err != nil {
		return client.FileInfo{}, err
	}
	if x.query.Has("mode") {
		mode, err := strconv.ParseUint(x.query.Get("mode"), 8, 32)
		if err != nil || mode > workspace.ModeBits {
			return client.FileInfo{}, door.Invalidf("mode must be in octal and at most 7777, such as 644 or 755")
		}
		upload.Mode = new(uint32(mode))
	}
	file, err := x.Engine.PutFile(x.r.Context(), x.Principal, x.id(), upload)
	return door.FileInfo(file), bodyProblem(err)
}

func putArchive(x *exchange, _ *rawBytes) (client.ArchiveInfo, error) {
	upload, err := x.upload(x.query.Get("path"))
	if err != nil {
		return client.ArchiveInfo{}, err
	}
	info, err := x.Engine.PutArchive(x.r.Context(), x.Principal, x.id(), upload)
	return info, bodyProblem(err)
}

// beginDownload marks a reply whose name and bytes a guest chose: no header
// repeats the one, and no browser renders the other.
func (x *exchange) beginDownload(mediaType string) {
	x.w.Header().Set("Content-Type", mediaType)
	x.w.Header().Set("Content-Disposition", "attachment")
	x.answered = true
}

func getFile(x *exchange, _ *nothing) (rawBytes, error) {
	content, file, err := x.Engine.OpenFile(x.r.Context(), x.Principal, x.id(), x.path())
	if err != nil {
		return rawBytes{}, err
	}
	defer content.Close()
	x.beginDownload(fileType)
	x.w.Header().Set("ETag", `"`+file.SHA256+`"`)
	http.ServeContent(x.w, x.r, "", time.Time{}, content)
	return rawBytes{}, nil
}

func getArchive(x *exchange, _ *nothing) (rawBytes, error) {
	err := x.Engine.GetArchive(x.r.Context(), x.Principal, x.id(), x.query.Get("path"), func() io.Writer {
		x.beginDownload(tarType)
		return x.w
	})
	if err != nil && x.answered {
		panic(http.ErrAbortHandler) // a part of an archive must not pass for the whole
	}
	return rawBytes{}, err
}

func watchFolder(x *exchange, _ *nothing) (rawBytes, error) {
	recursive, err := x.flag("recursive")
	if err != nil {
		return rawBytes{}, err
	}
	ctx := x.r.Context()
	watcher, err := x.Engine.WatchFiles(ctx, x.Principal, x.id(), x.query.Get("path"), recursive)
	if err != nil {
		return rawBytes{}, err
	}
	defer watcher.Close()
	events := &eventStream{w: x.w}
	defer events.close()
	x.answered = true
	events.send(client.EventStarted, struct{}{})
	for err == nil {
		var changes []sandbox.FileEvent
		changes, err = watcher.Next(ctx)
		for _, change := range changes {
			events.send(client.EventChange, client.FileChange{Type: change.Type, Path: workspace.Text(change.Path)})
		}
	}
	if ctx.Err() == nil {
		events.send(client.EventProblem, api.ProblemOf(ctx, err))
	}
	return rawBytes{}, nil
}

func deleteFile(x *exchange, _ *nothing) (nothing, error) {
	return nothing{}, x.Engine.RemoveFile(x.r.Context(), x.Principal, x.id(), x.path())
}
