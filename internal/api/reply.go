package api

import (
	"bufio"
	"io"
	"net/http"
	"strconv"

	"github.com/sealbox-dev/sealbox/internal/jsonstream"
)

// replyBuffer is how much of a reply is encoded ahead of its client.
const replyBuffer = 32 << 10

// WriteJSON answers a request with a value.
func WriteJSON(w http.ResponseWriter, status int, value any) {
	write(w, status, "application/json", value)
}

func write(w http.ResponseWriter, status int, mediaType string, value any) {
	document := Encode(value)
	length := document.Len() + int64(len("\n"))
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Content-Length", strconv.FormatInt(length, 10))
	w.WriteHeader(status)
	writeLine(bufio.NewWriterSize(w, int(min(length, replyBuffer))), document)
}

// WriteLine writes a value as one line of JSON.
func WriteLine(w io.Writer, value any) {
	document := Encode(value)
	writeLine(bufio.NewWriterSize(w, int(min(document.Len()+1, replyBuffer))), document)
}

// A client that has gone cannot be told, so there is no error.
func writeLine(w *bufio.Writer, document *jsonstream.Document) {
	_ = document.Write(w)
	_ = w.WriteByte('\n')
	_ = w.Flush()
}

// Encode prepares a value for a reply.
func Encode(value any) *jsonstream.Document {
	document, err := jsonstream.New(value)
	if err != nil {
		panic(http.ErrAbortHandler) // half a reply must not look whole
	}
	return document
}
