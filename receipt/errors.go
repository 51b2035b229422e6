package receipt

import (
	"errors"
	"strconv"
	"strings"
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

// within makes a MismatchError's field relative to parent's container.
func within(parent string, err error) error {
	inner, ok := errors.AsType[*MismatchError](err)
	if !ok {
		return err
	}
	if inner.Field != "" && inner.Field[0] != '[' {
		parent += "."
	}
	return &MismatchError{parent + inner.Field, inner.Reason}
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
