package receipt

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// OpenResult reads a result's JSON. It returns the result and its receipt if a
// trusted key signed the receipt and the receipt covers every field as it is.
// Otherwise the error names the field.
func OpenResult(data []byte, trusted []Key) (*Result, *Receipt, error) {
	var err error
	o, r := openReply(data, trusted, &err)
	if err != nil {
		return nil, nil, err
	}
	if r.Kind != KindExecution {
		return nil, nil, &MismatchError{"receipt", fmt.Sprintf("records a %s, which has no result", r.Kind)}
	}
	if r.checkResult(o); err != nil {
		return nil, nil, err
	}
	res, err := r.decodeResult(data)
	if err != nil {
		return nil, nil, fmt.Errorf("decoding the result: %w", err)
	}
	return res, r, nil
}

// decodeResult takes numbers from the receipt, which they were seen to equal:
// some libraries write 1 as 1.0, and encoding/json refuses that for an integer.
func (r *Receipt) decodeResult(data []byte) (*Result, error) {
	var res Result
	err := json.Unmarshal(data, &res)
	if skipped, ok := errors.AsType[*json.UnmarshalTypeError](err); err != nil && (!ok || !strings.HasPrefix(skipped.Value, "number")) {
		return nil, err
	}
	seen := &r.Observed
	if seen.Usage == nil || len(res.Files) != len(seen.Files) {
		return nil, &MismatchError{"receipt.payload", "is malformed"}
	}
	res.ExitCode, res.Signal, res.Generation = seen.ExitCode, seen.Signal, seen.Generation
	res.Truncated, res.Usage = maps.Clone(seen.Truncated), *seen.Usage
	res.Network = slices.Clone(seen.Network)
	for i, f := range seen.Files {
		res.Files[i].Size = f.Size
	}
	return &res, nil
}

// openReply returns a reply's verified receipt, and its other members. Those put their first mismatch in err too.
func openReply(data []byte, trusted []Key, err *error) (rest object, r *Receipt) {
	var value any
	value, *err = parse(data)
	rest = objectAt("", value, err)
	var envelope Envelope
	if signed := rest.take("receipt"); *err == nil {
		envelope, *err = envelopeOf(signed)
	}
	if *err == nil {
		r, *err = Open(envelope, trusted)
	}
	return rest, r
}

func (r *Receipt) checkResult(o object) {
	seen := &r.Observed
	o.equal("id", r.Execution)
	o.equal("status", seen.Status)
	o.equalIf(seen.ExitCode != nil, "exit_code", seen.ExitCode)
	o.equalIf(seen.Signal != 0, "signal", seen.Signal)
	checkStream(o, "stdout", seen.Stdout)
	checkStream(o, "stderr", seen.Stderr)
	r.Reported.check(o)
	checkFiles(o, seen.Files)
	o.equalIf(len(seen.Truncated) > 0, "truncated", seen.Truncated)
	o.equalIf(seen.LimitHit != "", "limit_hit", seen.LimitHit)
	o.equalIf(seen.Generation != 0, "generation", seen.Generation)
	o.equal("state_lost", seen.StateLost)
	o.equalIf(seen.RolledBack, "rolled_back", true)
	o.equal("usage", seen.Usage)
	for _, key := range slices.Sorted(maps.Keys(seen.Others)) {
		o.require(jsonDigest(o.take(key)) == seen.Others[key], key)
	}
	o.end()
}

func checkStream(o object, key, digest string) {
	text, twin := o.text(key), key+"_base64"
	if Digest([]byte(text)) == digest {
		return // a twin, if there is one, is left over
	}
	if _, ok := o.members[twin]; !ok {
		o.fail(key, differs+", or "+twin+" is missing")
		return
	}
	raw := o.bytes(twin)
	o.require(Digest(raw) == digest, twin)
	o.require(!utf8.Valid(raw) && Text(raw) == text, key)
}

func (r *Reported) check(o object) {
	if r.Value != "" {
		o.require(jsonDigest(o.take("value")) == r.Value, "value")
	}
	displays := o.list("displays")
	o.require(len(displays) == len(r.Displays), "displays")
	for i := range min(len(displays), len(r.Displays)) {
		if *o.err == nil && jsonDigest(displays[i]) != r.Displays[i] {
			*o.err = &MismatchError{element("displays", i), differs}
		}
	}
	if r.Error != nil {
		e := o.object("error")
		e.equal("name", r.Error.Name)
		e.require(Digest([]byte(e.text("message"))) == r.Error.Message, "message")
		e.require(Digest([]byte(e.text("traceback"))) == r.Error.Traceback, "traceback")
		e.end()
	}
}

func checkFiles(o object, signed []File) {
	files := o.list("files")
	o.require(len(files) == len(signed), "files")
	for i, want := range signed[:min(len(files), len(signed))] {
		f := objectAt(element("files", i), files[i], o.err)
		f.require(f.text("path") == want.Path, "path")
		f.equal("size", want.Size)
		f.require(f.text("sha256") == want.SHA256, "sha256")
		if want.Omitted {
			f.equal("omitted", true)
		} else {
			f.require(Digest(f.bytes("content_base64")) == want.SHA256, "content_base64")
		}
		f.end()
	}
}
