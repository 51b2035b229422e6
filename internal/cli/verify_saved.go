package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sealbox-dev/sealbox/receipt"
)

const maxSavedResult = 1 << 30

// What of a saved file its receipt was held against.
const (
	checkedResult   = "result"
	checkedReceipt  = "receipt"
	checkedEmbedded = "embedded_result"
	checkedProcess  = "process"
	checkedGrading  = "grading"
)

var coverage = map[string]string{
	checkedResult:   "the signature and every field of the result",
	checkedReceipt:  "the signature of the receipt, and no result",
	checkedEmbedded: "the signature and every field of the result inside this reply",
	checkedGrading:  "the signature and every field of the grading",
	checkedProcess:  "the signature, and the process's id and ending",
}

// saved is a verified file.
type saved struct {
	File    string           `json:"file"`
	Checked string           `json:"checked"`
	Stdout  string           `json:"checked_stdout,omitempty"` // where another protocol's reply has it
	ID      string           `json:"id"`
	KeyID   string           `json:"key_id"`
	Receipt *receipt.Receipt `json:"predicate"`
	Result  *receipt.Result  `json:"result,omitempty"` // if it was embedded, so that callers can use what was checked

	envelope receipt.Envelope
	grading  *receipt.Grading
	notKept  []receipt.NotKept
	lost     []receipt.LostVariable
	foreign  bool // the file is another protocol's reply
}

// openSaved verifies a file. It holds one receipt, unless it is a page of a list of them.
func openSaved(name string, trusted []receipt.Key) ([]*saved, error) {
	data, err := readText(name, maxSavedResult)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, withHint(fmt.Errorf("%s is empty", name), "save a result with `sealbox run --json FILE > result.json`")
	}
	top := as[members](data) // OpenResult reports what is wrong with it
	page := as[[]json.RawMessage](top["receipts"])
	if page != nil && len(page) == 0 && len(top) == 1 {
		return nil, fmt.Errorf("%s is a page with no receipts, so there is nothing to verify", name)
	}
	if len(page) == 0 || len(top) > 2 || len(top) == 2 && !top.has("next_cursor") {
		s := &saved{File: name}
		return []*saved{s}, s.blame(s.open(top, data, trusted))
	}
	all := make([]*saved, len(page))
	for i, envelope := range page {
		all[i] = &saved{File: fmt.Sprintf("%s[%d]", name, i)}
		if err := all[i].openReceipt(envelope, trusted); err != nil {
			return nil, all[i].blame(err)
		}
	}
	return all, nil
}

// blame names the file in an error, if there is one.
func (s *saved) blame(err error) error {
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("%s: %w", s.File, err); errors.Is(err, receipt.ErrUntrustedKey) {
		return withHint(err, "pass --key FILE, with the output of `sealbox key public --all` from the machine that signed")
	}
	return err
}

// open tells the forms apart by their members. Whatever has a result's own
// members is held to a result's rules, so that no change to a result gets it a
// lighter check.
func (s *saved) open(top members, data []byte, trusted []receipt.Key) error {
	switch {
	case top.has("stdout") || top.has("stderr") || top.has("usage"):
	case top.has("verdict") || top.has("cases") || top.has("passed"):
		return s.openGrading(data, trusted)
	case top.has("pid"):
		return s.openProcess(top, data, trusted)
	case top.has("payload"):
		return s.openReceipt(data, trusted)
	case top.has("dsseEnvelope"):
		return s.openBundle(top, trusted)
	case top.has("code") && top.has("title") && top.has("receipt"):
		err := s.openReceipt(top["receipt"], trusted)
		if err == nil && s.Receipt.Kind == receipt.KindExecution {
			return errors.New("this is a problem, but its receipt is that of a result")
		}
		return err
	default:
		if reply := doorReplyOf(top, data); reply != nil {
			return s.openDoorReply(reply, trusted)
		}
	}
	s.Checked = checkedResult
	_, err := s.openResult(data, trusted)
	return err
}

type members map[string]json.RawMessage

func (m members) has(key string) bool { return m[key] != nil }

func (s *saved) openResult(data []byte, trusted []receipt.Key) (res *receipt.Result, err error) {
	if res, s.Receipt, err = receipt.OpenResult(data, trusted); err == nil {
		s.envelope, s.notKept, s.lost = res.Receipt, res.NotKept, res.VariablesLost
	}
	return res, err
}

func (s *saved) openProcess(top members, data []byte, trusted []receipt.Key) (err error) {
	if !top.has("receipt") {
		return withHint(errors.New("this process has no receipt"), "it gets one when it ends: save the answer to GET .../processes/ID?wait=SECONDS")
	}
	if s.Receipt, err = receipt.OpenProcess(data, trusted); err == nil {
		s.envelope, err = receipt.ParseEnvelope(top["receipt"])
	}
	s.Checked = checkedProcess
	return err
}

func (s *saved) openReceipt(data []byte, trusted []receipt.Key) (err error) {
	s.Checked = checkedReceipt
	if s.envelope, err = receipt.ParseEnvelope(data); err == nil {
		s.Receipt, err = receipt.Open(s.envelope, trusted)
	}
	return err
}
