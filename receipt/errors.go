package receipt

import (
	"errors"
	"strconv"
	"strings"

	"github.com/sealbox-dev/sealbox/receipt/strictjson"
)

// Open's errors for an envelope that no trusted key has signed.
var (
	ErrUntrustedKey = errors.New("the receipt is not signed by a trusted key")
	ErrBadSignature = errors.New("the signature does not match")
)

// A MismatchError names the field, or the demand, that a receipt contradicts.
type MismatchError struct {
	Field  string // such as stdout, files[0].size or nonce
	Reason string
}

func (e *MismatchError) Error() string {
	if e.Field == "" {
		return "the document " + e.Reason
	}
	return e.Field + " " + e.Reason
}

// parse reads a document strictly, and names a field that is at fault.
func parse(data []byte) (any, error) {
	value, err := strictjson.Parse(data)
	fault, ok := errors.AsType[*strictjson.Error](err)
	if !ok {
		return value, err
	}
	var field string
	for _, step := range fault.Path {
		switch step := step.(type) {
		case string:
			field = member(field, step)
		case int:
			field = element(field, step)
		}
	}
	return nil, &MismatchError{field, fault.Reason.Error()}
}

// member names a key of parent. Keys come from the document, and are quoted
// unless they are plain.
func member(parent, key string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_/+-"
	if key == "" || len(key) > 64 || strings.Trim(key, plain) != "" {
		key = strconv.QuoteToASCII(key[:min(len(key), 64)])
	}
	if parent == "" {
		return key
	}
	return parent + "." + key
}

func element(parent string, index int) string {
	return parent + "[" + strconv.Itoa(index) + "]"
}
