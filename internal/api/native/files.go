package native

import (
	"errors"
	"net/http"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

func (x *exchange) path() string { return x.r.PathValue("path") }

func fileInfo(file engine.File) client.FileInfo {
	return client.FileInfo{Path: file.Path, Size: file.Size, SHA256: file.SHA256}
}

func listFiles(x *exchange, _ *nothing) (client.FilePage, error) {
	found, next, err := x.Engine.Files(x.r.Context(), x.Owner, x.id(), engine.FileQuery{Page: x.page})
	page := client.FilePage{Files: make([]client.FileInfo, len(found)), NextCursor: next}
	for i, file := range found {
		page.Files[i] = fileInfo(file)
	}
	return page, err
}

func putFile(x *exchange, _ *rawBytes) (client.FileInfo, error) {
	if x.r.Header.Get("Content-Range") != "" || x.r.Header.Get("Content-Encoding") != "" {
		return client.FileInfo{}, invalid("send the whole file as it is, with no Content-Range or Content-Encoding")
	}
	file, err := x.Engine.PutFile(x.r.Context(), x.Owner, x.id(), engine.Upload{Path: x.path(), Content: api.Body(x.r), Size: x.r.ContentLength})
	if failed, ok := errors.AsType[*engine.Error](err); ok {
		if why, ok := errors.AsType[*client.Problem](failed.Cause); ok {
			err = why // the body's own account, such as that it came too slowly
		}
	}
	return fileInfo(file), err
}

func getFile(x *exchange, _ *nothing) (rawBytes, error) {
	content, file, err := x.Engine.OpenFile(x.r.Context(), x.Owner, x.id(), x.path())
	if err != nil {
		return rawBytes{}, err
	}
	defer content.Close()
	// A guest chose the name and the bytes: no header repeats the one, and no browser renders the other.
	header := x.w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", "attachment")
	header.Set("ETag", `"`+file.SHA256+`"`)
	http.ServeContent(x.w, x.r, "", time.Time{}, content)
	x.answered = true
	return rawBytes{}, nil
}

func deleteFile(x *exchange, _ *nothing) (nothing, error) {
	return nothing{}, x.Engine.RemoveFile(x.r.Context(), x.Owner, x.id(), x.path())
}
