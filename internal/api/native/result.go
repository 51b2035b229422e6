package native

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
)

// largeFile is the size from which a file is encoded as it is sent.
const largeFile = 64 << 10

// writeResult sends the bytes that api.WriteJSON would, without a copy of any large file.
func writeResult(w http.ResponseWriter, result *client.Result) {
	if !slices.ContainsFunc(result.Files, isLarge) {
		api.WriteJSON(w, http.StatusOK, result)
		return
	}
	// The mark stands in for each. It is drawn after the call, so no output holds it.
	mark := []byte(rand.Text())
	marked := *result
	marked.Files = slices.Clone(result.Files)
	var contents [][]byte
	var length int
	for i, file := range result.Files {
		if isLarge(file) {
			contents, marked.Files[i].Content = append(contents, file.Content), mark
			length += base64.StdEncoding.EncodedLen(len(file.Content))
		}
	}
	var frame bytes.Buffer
	api.Encode(&frame, &marked)
	parts := bytes.Split(frame.Bytes(), base64.StdEncoding.AppendEncode(nil, mark))
	for _, part := range parts {
		length += len(part)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(length))

	// A client that has gone cannot be told.
	body := bufio.NewWriterSize(w, 2*largeFile)
	for i, content := range contents {
		_, _ = body.Write(parts[i])
		encoder := base64.NewEncoder(base64.StdEncoding, body)
		_, _ = encoder.Write(content)
		_ = encoder.Close()
	}
	_, _ = body.Write(parts[len(contents)])
	_ = body.Flush()
}

func isLarge(file client.OutputFile) bool { return len(file.Content) >= largeFile }
