package mcp

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/jsonstream"
)

// What one reply may spend of a model's context.
const (
	textBudget    = 20_000 // bytes of output, shared among its kinds
	listBudget    = 4_000  // bytes of file names
	maxImages     = 8
	maxImageBytes = 3 << 20 // in all
	maxMetaResult = 2 << 20 // bytes of JSON; a client has to hold it, though no model reads it
)

// Outcome is a call's result, and what else the model should know of it.
type Outcome struct {
	Result  *client.Result
	Sandbox string
	Notes   []string
}

// executeOutput says all that the text does, as some clients show a model only this.
type executeOutput struct {
	Status    string   `json:"status" jsonschema:"ok, error, exited, timeout, out_of_memory, killed or cancelled."`
	ExitCode  *int     `json:"exit_code,omitempty"`
	SandboxID string   `json:"sandbox_id,omitempty"`
	Stdout    string   `json:"stdout"`
	Stderr    string   `json:"stderr"`
	Displays  string   `json:"displays,omitempty" jsonschema:"What display() showed, as text."`
	Value     string   `json:"value,omitempty" jsonschema:"The last expression."`
	Error     string   `json:"error,omitempty" jsonschema:"The traceback."`
	Files     []string `json:"files,omitempty" jsonschema:"Those that the call made or changed."`
	Notes     []string `json:"notes,omitempty"`
}

func (o Outcome) render() (*sdk.CallToolResult, *executeOutput) {
	res := o.Result
	out := &executeOutput{Status: string(res.Status), ExitCode: res.ExitCode, SandboxID: o.Sandbox, Stdout: res.Stdout, Stderr: res.Stderr}
	var shown gallery
	for _, display := range res.Displays {
		if text := shown.take(display); text != "" {
			out.Displays += text + "\n"
		}
	}
	out.Value = shown.take(res.Value)
	out.Error = door.UnprintedError(res)
	fit(textBudget, &out.Stdout, &out.Stderr, &out.Displays, &out.Value, &out.Error)

	out.Notes = append(door.Notes(res), o.Notes...)
	if res.Status == client.StatusExited && res.ExitCode != nil {
		out.Notes = append(out.Notes, fmt.Sprintf("The code exited with code %d.", *res.ExitCode))
	}
	if shown.left > 0 {
		out.Notes = append(out.Notes, fmt.Sprintf("Images left out: %d. A reply holds at most %d, of %d MiB in all.", shown.left, maxImages, maxImageBytes>>20))
	}
	for _, file := range res.Files {
		out.Files = append(out.Files, file.Path)
	}
	if out.Files = firstOf(out.Files, listBudget); len(out.Files) < len(res.Files) {
		out.Notes = append(out.Notes, fmt.Sprintf("%d more files are not listed.", len(res.Files)-len(out.Files)))
	}

	reply := textResult(out.text())
	reply.Content = append(reply.Content, shown.images...)
	reply.IsError = door.ExitCode(res) != 0
	reply.Meta = sdk.Meta{MetaReceipt: res.Receipt}
	if least, err := jsonstream.New(res); err == nil && least.Len() <= maxMetaResult { // spares a large one its encoding
		if whole, err := json.Marshal(res); err == nil && len(whole) <= maxMetaResult {
			reply.Meta[MetaResult] = json.RawMessage(whole)
		}
	}
	return reply, out
}

func (o *executeOutput) text() string {
	var text strings.Builder
	for _, part := range [][2]string{
		{"", o.Stdout},
		{"[stderr]\n", o.Stderr},
		{"[displayed]\n", o.Displays},
		{"[value]\n", o.Value},
		{"[error]\n", o.Error},
		{"[files made or changed]\n", strings.Join(o.Files, "\n")},
		{"[sealbox]\n", strings.Join(o.Notes, "\n")},
	} {
		if part[1] == "" {
			continue
		}
		if text.Len() > 0 && !strings.HasSuffix(text.String(), "\n") {
			text.WriteByte('\n')
		}
		text.WriteString(part[0] + part[1])
	}
	return cmp.Or(text.String(), "The code ran and printed nothing.")
}

// gallery gathers a reply's images.
type gallery struct {
	images      []sdk.Content
	bytes, left int
}

// take keeps a bundle's image, and returns the text to show for the bundle.
func (g *gallery) take(bundle client.Bundle) string {
	for _, mimeType := range []string{"image/png", "image/jpeg", "image/gif", "image/webp"} {
		encoded, _ := bundle.Text(mimeType)
		data, err := base64.StdEncoding.DecodeString(encoded)
		// A model's API refuses a whole conversation over one mislabelled image.
		if err != nil || imageType(data) != mimeType {
			continue
		}
		if len(g.images) == maxImages || g.bytes+len(data) > maxImageBytes {
			g.left++
			return ""
		}
		g.bytes += len(data)
		g.images = append(g.images, &sdk.ImageContent{Data: data, MIMEType: mimeType})
		return fmt.Sprintf("<image %d>", len(g.images))
	}
	for _, mimeType := range []string{"text/markdown", "text/plain"} {
		if text, ok := bundle.Text(mimeType); ok {
			return text
		}
	}
	if len(bundle) == 0 {
		return ""
	}
	return fmt.Sprintf("<not shown: %s>", strings.Join(slices.Sorted(maps.Keys(bundle)), ", "))
}

// fit cuts texts to share a budget. Short ones stay whole, and leave the rest more.
func fit(budget int, texts ...*string) {
	slices.SortStableFunc(texts, func(a, b *string) int { return len(*a) - len(*b) })
	for i, text := range texts {
		share := min(len(*text), budget/(len(texts)-i))
		*text = cut(*text, share)
		budget -= share
	}
}

// cut keeps size bytes of a text, from its two ends, and says what is missing.
func cut(text string, size int) string {
	if len(text) <= size {
		return text
	}
	head, tail := size/2, len(text)-size/2
	for head > 0 && !utf8.RuneStart(text[head]) {
		head--
	}
	for tail < len(text) && !utf8.RuneStart(text[tail]) {
		tail++
	}
	gone := text[head:tail]
	return fmt.Sprintf("%s\n[sealbox cut %d of %d characters here, with %d line breaks]\n%s",
		text[:head], utf8.RuneCountInString(gone), utf8.RuneCountInString(text), strings.Count(gone, "\n"), text[tail:])
}

// firstOf returns the lines that fit a budget.
func firstOf(lines []string, budget int) []string {
	for i, line := range lines {
		if budget -= len(line) + 1; budget < 0 {
			return lines[:i]
		}
	}
	return lines
}
