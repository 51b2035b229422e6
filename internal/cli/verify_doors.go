package cli

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/sealbox-dev/sealbox/receipt"
)

// A doorReply is what the reply of another protocol holds. Each part is taken
// from a place that the server fills, never from one that a guest can.
type doorReply struct {
	envelope, result json.RawMessage // the result is absent if it was large

	stdoutField string // empty if the protocol does not give stdout as it was
	stdout      string
}

// doorReplyOf returns nil for a document that is no such reply.
func doorReplyOf(top members, data []byte) *doorReply {
	switch {
	case top == nil:
		return e2bReply(data)
	case top.has("jsonrpc"):
		return mcpReply(as[members](top["result"]))
	case top.has("_meta"):
		return mcpReply(top)
	case top.has("outputs"):
		if chunks := as[[]members](top["outputs"]); len(chunks) > 0 {
			return vertexReply(as[members](as[[]byte](chunks[0]["data"])))
		}
	case top.has("msg_out"):
		return vertexReply(top)
	case top.has("run_result"):
		return carried(top, "run_result.stdout", as[string](as[members](top["run_result"])["stdout"]))
	case as[string](top["type"]) == "receipt":
		return carried(top, "", "")
	}
	return nil
}

func carried(by members, stdoutField, stdout string) *doorReply {
	if !by.has("receipt") {
		return nil
	}
	return &doorReply{by["receipt"], by["sealbox_result"], stdoutField, stdout}
}

func vertexReply(console members) *doorReply {
	return carried(console, "msg_out", as[string](console["msg_out"]))
}

func mcpReply(result members) *doorReply {
	meta := as[members](result["_meta"])
	return carried(members{"receipt": meta["dev.sealbox/receipt"], "sealbox_result": meta["dev.sealbox/result"]}, "", "")
}

func e2bReply(data []byte) *doorReply {
	var stdout strings.Builder
	var signed members
	for line := range bytes.Lines(bytes.TrimSpace(data)) {
		switch event := as[members](line); as[string](event["type"]) {
		case "":
			return nil
		case "stdout":
			stdout.WriteString(as[string](event["text"]))
		case "receipt":
			if signed != nil {
				return nil
			}
			signed = event
		}
	}
	return carried(signed, "the text of the stdout lines", stdout.String())
}

// as returns the zero value for JSON of another type.
func as[T any](data []byte) T {
	var value T
	if json.Unmarshal(data, &value) != nil {
		return *new(T)
	}
	return value
}

func (s *saved) openDoorReply(reply *doorReply, trusted []receipt.Key) (err error) {
	if err := s.openReceipt(reply.envelope, trusted); err != nil {
		return err
	}
	signedStdout := s.Receipt.Observed.Stdout
	if reply.result != nil {
		id := s.Receipt.ID
		if s.Result, err = s.openResult(reply.result, trusted); err != nil {
			return err
		}
		if s.Receipt.ID != id {
			return &receipt.MismatchError{Field: "receipt", Reason: "is not that of the result beside it"}
		}
		s.Checked, signedStdout = checkedEmbedded, receipt.Digest([]byte(s.Result.Stdout))
	}
	if reply.stdoutField != "" && receipt.Digest([]byte(reply.stdout)) != signedStdout {
		return &receipt.MismatchError{Field: reply.stdoutField, Reason: "does not match the receipt"}
	}
	s.Stdout, s.foreign = reply.stdoutField, true
	return nil
}
