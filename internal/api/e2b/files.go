package e2b

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/problem"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/workspace"
)

const (
	user = "user"
	home = channel.UserDir
)

func absolute(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		return path.Join(home, name[1:])
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(home, name)
}

// place returns a client's path as the engine has it.
func (r *request) place(name string) (string, error) {
	place, err := workspace.Clean(absolute(name))
	if errors.Is(err, workspace.ErrOutside) {
		return "", door.Invalidf("%.80q is not supported: files are read and written below %s and %s only", name, home, workspace.Temp)
	}
	if err != nil {
		return "", door.Invalidf("%.80q: %v", name, err)
	}
	return place, nil
}

func (r *request) download() error {
	place, err := r.place(r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	content, _, err := r.service.Engine.OpenFile(r.Context(), r.caller.Principal, r.sandbox.ID, place)
	if err != nil {
		return err
	}
	defer content.Close()
	r.w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(r.w, r.Request, "", time.Time{}, content)
	return nil
}

func (r *request) upload() error {
	metadata, badMetadata := metadataOf(r.Header)
	body, size, err := r.uploadBody()
	if err = cmp.Or(badMetadata, err); err != nil {
		return err
	}
	written := []object{}
	put := func(name string, content io.Reader, size int64) error {
		if name == "" {
			return door.Invalidf("a file has no path")
		}
		place, err := r.place(name)
		if err != nil {
			return err
		}
		file := sandbox.Upload{Path: place, Content: content, Size: size, Metadata: string(metadata)}
		info := object{"name": path.Base(place), "type": "file", "path": absolute(name)}
		if written = append(written, info); metadata != nil {
			info["metadata"] = metadata
		}
		_, err = r.service.Engine.PutFile(r.Context(), r.caller.Principal, r.sandbox.ID, file)
		return err
	}
	named := r.URL.Query().Get("path")
	if mediaType, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType == "multipart/form-data" {
		err = eachPart(multipart.NewReader(body, params["boundary"]), func(name string, part io.Reader) error {
			return put(cmp.Or(named, name), part, 0)
		})
	} else {
		err = put(named, body, size)
	}
	switch {
	case err != nil:
		return err
	case len(written) == 0:
		return door.Invalidf(`the form has no part named "file"`)
	}
	return r.reply(http.StatusOK, written)
}

func (r *request) uploadBody() (body io.Reader, size int64, err error) {
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return api.Body(r.Request), r.ContentLength, nil
	case "gzip":
		if body, err = gzip.NewReader(api.Body(r.Request)); err != nil {
			return nil, 0, door.Invalidf("the body is not gzip: %v", err)
		}
		return body, 0, nil
	default:
		return nil, 0, door.Invalidf("the encoding %.40q is not supported: use gzip", encoding)
	}
}

// unescapeName undoes what HTML's rules for a form do to a file's name.
var unescapeName = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

func eachPart(form *multipart.Reader, take func(name string, part io.Reader) error) error {
	for {
		part, err := form.NextPart()
		if err == io.EOF { //nolint:errorlint // a form that is cut short wraps it
			return nil
		}
		if err != nil {
			return door.Invalidf("the form cannot be read: %v", err)
		}
		// Part.FileName would drop the folders.
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if params["name"] != "file" {
			return door.Invalidf(`each part of the form must be named "file"`)
		}
		if err := take(unescapeName.Replace(params["filename"]), part); err != nil {
			return err
		}
	}
}

type pathRequest struct {
	Path  string
	Depth uint32
}

func (r *request) stat(in pathRequest) (any, error) {
	place, err := r.place(in.Path)
	if err != nil {
		return nil, err
	}
	file, err := r.service.Engine.StatFile(r.Context(), r.caller.Principal, r.sandbox.ID, place, false)
	return object{"entry": r.entryOf(file)}, err
}

func (r *request) listDir(in pathRequest) (any, error) {
	place, err := r.place(in.Path)
	if err != nil {
		return nil, err
	}
	query := sandbox.FileQuery{Folder: place, Depth: int(max(in.Depth, 1)), All: true}
	entries := []entry{}
	for cursor := ""; ; {
		var page []workspace.Entry
		page, cursor, err = r.service.Engine.Files(r.Context(), r.caller.Principal, r.sandbox.ID, query, engine.Page{Cursor: cursor, Limit: 1000})
		for _, file := range page {
			entries = append(entries, r.entryOf(file))
		}
		if err != nil || cursor == "" {
			return object{"entries": entries}, err
		}
	}
}

func (r *request) makeDir(in pathRequest) (any, error) {
	place, err := r.place(in.Path)
	if err != nil {
		return nil, err
	}
	folder, err := r.service.Engine.MakeFolder(r.Context(), r.caller.Principal, r.sandbox.ID, place)
	return object{"entry": r.entryOf(folder)}, err
}

func (r *request) move(in struct{ Source, Destination string }) (any, error) {
	from, badSource := r.place(in.Source)
	to, badDestination := r.place(in.Destination)
	if err := cmp.Or(badSource, badDestination); err != nil {
		return nil, err
	}
	file, err := r.service.Engine.MoveFile(r.Context(), r.caller.Principal, r.sandbox.ID, from, to)
	return object{"entry": r.entryOf(file)}, err
}

// remove succeeds for what is already gone, as E2B's does.
func (r *request) remove(in pathRequest) (any, error) {
	place, err := r.place(in.Path)
	if err != nil {
		return nil, err
	}
	if err = r.service.Engine.RemoveFile(r.Context(), r.caller.Principal, r.sandbox.ID, place); errors.Is(err, problem.ErrNoFile) {
		err = nil
	}
	return object{}, err
}
