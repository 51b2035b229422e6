package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/memory"
	"github.com/sealbox-dev/sealbox/internal/usertext"
	"github.com/sealbox-dev/sealbox/receipt"
)

type listFilesInput struct {
	SandboxID string `json:"sandbox_id,omitempty"`
	Prefix    string `json:"prefix,omitempty" jsonschema:"List only the paths that start with this, such as out/."`
}

func (t *tools) listFiles(ctx context.Context, in listFilesInput) (*sdk.CallToolResult, any, error) {
	return t.inSandbox(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, error) {
		var lines []string
		for file, err := range t.service.Files(ctx, id) {
			if err != nil {
				return nil, err
			}
			if strings.HasPrefix(file.Path, in.Prefix) {
				lines = append(lines, fmt.Sprintf("%s (%d bytes)", file.Path, file.Size))
			}
		}
		text := strings.Join(firstOf(lines, textBudget), "\n")
		if left := len(lines) - len(firstOf(lines, textBudget)); left > 0 {
			text += fmt.Sprintf("\n[sealbox] %d more files are not listed: pass a prefix.", left)
		}
		return textResult(cmp.Or(text, "There are no files.")), nil
	})
}

type readFileInput struct {
	SandboxID string `json:"sandbox_id,omitempty"`
	Path      string `json:"path" jsonschema:"Relative to the working directory."`
	Offset    int64  `json:"offset,omitempty" jsonschema:"The byte to start at, as the previous page gave it."`
}

func (t *tools) readFile(ctx context.Context, in readFileInput) (*sdk.CallToolResult, any, error) {
	if in.Offset < 0 {
		return nil, nil, errors.New("offset cannot be negative")
	}
	return t.inSandbox(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, error) {
		file, err := t.service.GetFile(ctx, id, door.Relative(in.Path))
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if size, err := io.CopyN(io.Discard, file, in.Offset); errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("offset %d is past the end of the file, which has %d bytes", in.Offset, size)
		} else if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(io.LimitReader(file, 2*textBudget))
		if err == nil && imageType(data) != "" {
			if err = memory.Of(ctx).Take(ctx, memory.Result, 2*maxImageBytes); err == nil {
				data, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(data), file), maxImageBytes+1))
			}
		}
		if err != nil {
			return nil, err
		}
		return page(in, data)
	})
}

// page shows the start of data, which was read at in.Offset.
func page(in readFileInput, data []byte) (*sdk.CallToolResult, error) {
	if mimeType := imageType(data); mimeType != "" && in.Offset == 0 {
		if len(data) > maxImageBytes {
			return nil, fmt.Errorf("the image is larger than %d MiB: scale it down with execute_code", maxImageBytes>>20)
		}
		reply := textResult(fmt.Sprintf("%s is an image of %d bytes.", in.Path, len(data)))
		reply.Content = append(reply.Content, &sdk.ImageContent{Data: data, MIMEType: mimeType})
		return reply, nil
	}
	end := min(len(data), textBudget)
	for end < len(data) && end > textBudget-utf8.UTFMax && !utf8.RuneStart(data[end]) {
		end--
	}
	if bytes.IndexByte(data[:end], 0) >= 0 {
		return nil, fmt.Errorf("%s is neither UTF-8 text nor an image: inspect it with execute_code", in.Path)
	}
	text := receipt.Text(usertext.Decode(data[:end]))
	if end < len(data) {
		text += fmt.Sprintf("\n[sealbox] The file goes on: call again with offset=%d.", in.Offset+int64(end))
	}
	return textResult(cmp.Or(text, "[sealbox] There is nothing to read.")), nil
}

// imageType returns the type of an image that models can look at, or "".
func imageType(data []byte) string {
	mimeType := http.DetectContentType(data)
	if slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, mimeType) {
		return mimeType
	}
	return ""
}

type writeFileInput struct {
	SandboxID     string  `json:"sandbox_id,omitempty"`
	Path          string  `json:"path" jsonschema:"Relative to the working directory."`
	Content       *string `json:"content,omitempty" jsonschema:"The file's text."`
	ContentBase64 *string `json:"content_base64,omitempty" jsonschema:"Its bytes, in place of content."`
}

func (in writeFileInput) bytes(apart string) ([]byte, error) {
	switch {
	case (in.Content == nil) == (in.ContentBase64 == nil):
		return nil, errors.New("give either content or content_base64")
	case in.Content != nil:
		return []byte(cmp.Or(*in.Content, apart)), nil
	}
	data, err := base64.StdEncoding.DecodeString(cmp.Or(*in.ContentBase64, apart))
	if err != nil {
		return nil, fmt.Errorf("content_base64: %w", err)
	}
	return data, nil
}

func (t *tools) writeFile(ctx context.Context, in writeFileInput) (*sdk.CallToolResult, any, error) {
	data, err := in.bytes(requestOf(ctx).content)
	if err != nil {
		return nil, nil, err
	}
	session := t.session(in.SandboxID)
	return t.inSandbox(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, error) {
		info, err := t.service.PutFile(ctx, id, door.Relative(in.Path), bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		if session != nil {
			session.Wrote(ctx, id, client.OutputFile{Path: info.Path, Size: info.Size, SHA256: info.SHA256, Content: data})
		}
		return textResult(fmt.Sprintf("Wrote %d bytes to %s.", info.Size, info.Path)), nil
	})
}

type deleteFileInput struct {
	SandboxID string `json:"sandbox_id,omitempty"`
	Path      string `json:"path" jsonschema:"Relative to the working directory."`
}

func (t *tools) deleteFile(ctx context.Context, in deleteFileInput) (*sdk.CallToolResult, any, error) {
	text := "Deleted " + in.Path + " from the sandbox."
	if t.options.Workspace != "" && t.session(in.SandboxID) != nil {
		text += " Nothing is ever deleted from the user's folder."
	}
	return t.inSandbox(ctx, in.SandboxID, func(id string) (*sdk.CallToolResult, error) {
		if err := t.service.DeleteFile(ctx, id, door.Relative(in.Path)); err != nil {
			return nil, err
		}
		return textResult(text), nil
	})
}
