package ledger

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/jsonstream"
)

// A keptResult is the first line of an answer's file. The result's long fields
// follow it as they are, so that neither writing nor reading needs their JSON in memory.
type keptResult struct {
	client.Result
	Sizes []int64 `json:"sizes"` // of those fields; absent if the line has them all
}

func (k *keptResult) longFields() (texts []*string, contents []*[]byte) {
	texts, contents = []*string{&k.Stdout, &k.Stderr}, []*[]byte{&k.StdoutBase64, &k.StderrBase64}
	if k.Error != nil {
		texts = append(texts, &k.Error.Message, &k.Error.Traceback)
	}
	for i := range k.Files {
		contents = append(contents, &k.Files[i].Content)
	}
	return texts, contents
}

func writeResult(to io.Writer, result *client.Result) error {
	kept := keptResult{Result: *result}
	if kept.Files = slices.Clone(kept.Files); kept.Error != nil {
		kept.Error = new(*kept.Error)
	}
	rest := []io.Reader{strings.NewReader("\n")}
	texts, contents := kept.longFields()
	for _, text := range texts {
		rest, kept.Sizes = append(rest, strings.NewReader(*text)), append(kept.Sizes, int64(len(*text)))
		*text = ""
	}
	for _, content := range contents {
		rest, kept.Sizes = append(rest, bytes.NewReader(*content)), append(kept.Sizes, int64(len(*content)))
		*content = (*content)[:0] // nil stays nil
	}
	line, err := jsonstream.New(kept)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(to, 32<<10)
	err = line.Write(w)
	_, failed := io.Copy(w, io.MultiReader(rest...))
	return cmp.Or(err, failed, w.Flush())
}

func readResult(from io.Reader) (*client.Result, error) {
	var kept keptResult
	decoder := json.NewDecoder(from)
	if err := decoder.Decode(&kept); err != nil || kept.Sizes == nil {
		return &kept.Result, err
	}
	texts, contents := kept.longFields()
	if len(kept.Sizes) != len(texts)+len(contents) {
		return nil, errors.New("a kept answer is damaged")
	}
	rest := io.MultiReader(decoder.Buffered(), from)
	_, err := io.CopyN(io.Discard, rest, int64(len("\n")))
	for i, size := range kept.Sizes {
		switch {
		case err != nil || size <= 0:
		case i < len(texts):
			var text strings.Builder
			text.Grow(int(size))
			_, err = io.CopyN(&text, rest, size)
			*texts[i] = text.String()
		default:
			content := make([]byte, size)
			_, err = io.ReadFull(rest, content)
			*contents[i-len(texts)] = content
		}
	}
	return &kept.Result, err
}
