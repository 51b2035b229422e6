package vertex

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"mime"
	"path"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/jsonstream"
	"github.com/sealbox-dev/sealbox/internal/sandbox"
	"github.com/sealbox-dev/sealbox/internal/usertext"
)

const (
	timeoutSeconds = 300
	exitException  = 106 // what Vertex reports for an uncaught exception
	typeJSON       = "application/json"
)

// A chunk is a file if it has a name. Otherwise it is the code, or the console.
type chunk struct {
	MIMEType      string     `json:"mimeType,omitempty"`
	SnakeMIMEType string     `json:"mime_type,omitempty"`
	Data          door.Bytes `json:"data"`
	Metadata      metadata   `json:"metadata,omitzero"`
}

// A consoleChunk's data is the JSON of a console.
type consoleChunk struct {
	MIMEType string `json:"mimeType"`
	Data     any    `json:"data"`
}

type metadata struct {
	Attributes map[string]door.Bytes `json:"attributes"`
}

func (c *chunk) fileName() (string, bool) {
	for _, key := range []string{"file_name", "fileName"} {
		if name, ok := c.Metadata.Attributes[key]; ok {
			return string(name), true
		}
	}
	return "", false
}

type console struct {
	ExitStatus int    `json:"exit_status_int"`
	Out        string `json:"msg_out"`
	Err        string `json:"msg_err"`
	door.Proof
}

func (r *request) execute(in sandbox.Info) (any, error) {
	var body struct{ Inputs []chunk }
	if err := door.Read(r.Request, r.service.MaxBody(), &body); err != nil {
		return nil, err
	}
	asked, err := readInputs(body.Inputs)
	if err != nil {
		return nil, err
	}
	asked.Limits.TimeoutSeconds = door.Timeout(r.service.Engine.Settings(), timeoutSeconds)
	if in.Labels[labelLanguage] == javaScript {
		asked.Language = client.JavaScript
	}
	call := door.NewCall(r.caller, in, asked)
	if state, _ := r.caller.StateIn(in); state == client.StateNone && asked.Code == "" && len(asked.Files) > 0 {
		return nil, door.Invalidf("nothing is kept between this token's calls: send files together with the code that reads them")
	}
	call.Detach = true
	res, err := r.service.Engine.Execute(r.Context(), call)
	if err != nil {
		return nil, err
	}
	return map[string]any{"outputs": render(res, asked.Language)}, nil
}

func readInputs(inputs []chunk) (asked client.Request, err error) {
	if len(inputs) == 0 {
		return asked, door.Invalidf("inputs has neither code nor files")
	}
	hasCode := false
	for i, in := range inputs {
		if name, named := in.fileName(); named {
			asked.Files = append(asked.Files, client.InputFile{Path: name, ContentBase64: in.Data})
			continue
		}
		var given struct {
			Code  *string
			Nonce string // sealbox's own
		}
		mediaType, _, _ := strings.Cut(cmp.Or(in.MIMEType, in.SnakeMIMEType), ";")
		if mediaType != typeJSON || door.Decode(usertext.Decode(in.Data), &given) != nil || given.Code == nil {
			return asked, door.Invalidf(`inputs[%d] is neither a file, with the attribute file_name, nor %s of the form {"code": "..."}`, i, typeJSON)
		}
		if hasCode {
			return asked, door.Invalidf("inputs has code more than once")
		}
		hasCode, asked.Code, asked.Nonce = true, *given.Code, given.Nonce
	}
	return asked, nil
}

// render puts the console first, and in no second nameless chunk: ADK would take that for the console.
func render(res *client.Result, language string) []any {
	var outputs []chunk
	notes := notesOf(res, language)
	for _, file := range res.Files {
		if inHiddenFolder(file.Path) {
			continue
		}
		if content, ok := door.Content(file); ok {
			outputs = append(outputs, fileChunk(file.Path, content))
		} else {
			notes = append(notes, fmt.Sprintf("%s is too large to return.", file.Path))
		}
	}
	// A figure that the code has saved is usually still open, and would come twice.
	if !slices.ContainsFunc(outputs, func(c chunk) bool { return strings.HasPrefix(c.MIMEType, "image/") }) {
		outputs = append(outputs, figures(res)...)
	}
	status := door.ExitCode(res)
	if res.Status == client.StatusError {
		status = exitException
	}
	all := []any{consoleChunk{typeJSON, jsonstream.Base64{Value: console{status, res.Stdout, door.Stderr(res, notes), door.ProofOf(res)}}}}
	for _, file := range outputs {
		all = append(all, file)
	}
	return all
}

// notesOf allows for ADK, which goes by msg_err alone: with any text there it reports a failure, and drops the output.
func notesOf(res *client.Result, language string) []string {
	told, code := *res, door.ExitCode(res)
	if code == 0 && res.Stderr == "" && language != client.JavaScript {
		told.VariablesLost = nil // using one is a NameError that gives the reason
	}
	notes := door.Notes(&told)
	if res.Status == client.StatusExited && code != 0 && res.Stderr == "" {
		notes = append(notes, fmt.Sprintf("The code exited with %d.", code))
	}
	return notes
}

func inHiddenFolder(name string) bool {
	folder := "/" + path.Dir(name) + "/"
	return folder != "/./" && (strings.Contains(folder, "/.") || strings.Contains(folder, "/__pycache__/"))
}

func fileChunk(name string, content []byte) chunk {
	mediaType, _, _ := strings.Cut(mime.TypeByExtension(path.Ext(name)), ";")
	return chunk{MIMEType: cmp.Or(mediaType, "application/octet-stream"), Data: content, Metadata: metadata{map[string]door.Bytes{"file_name": []byte(name)}}}
}

func figures(res *client.Result) (files []chunk) {
	for _, bundle := range append(slices.Clip(res.Displays), res.Value) {
		encoded, _ := bundle.Text("image/png")
		if image, err := base64.StdEncoding.DecodeString(encoded); err == nil && len(image) > 0 {
			files = append(files, fileChunk(fmt.Sprintf("figure_%s_%d.png", res.ID[len(res.ID)-8:], len(files)+1), image))
		}
	}
	return files
}
