package receipt

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// The types that a receipt declares, from the outside in.
const (
	PayloadType   = "application/vnd.in-toto+json"
	StatementType = "https://in-toto.io/Statement/v1"
	PredicateType = "https://github.com/sealbox-dev/sealbox/receipt/v1"
)

// An Envelope is a signed receipt, in DSSE's JSON form. Read it with Open.
type Envelope struct {
	PayloadType string      `json:"payloadType"`
	Payload     []byte      `json:"payload"`
	Signatures  []Signature `json:"signatures"`
}

// Signature is an ASN.1 DER ECDSA signature, and the id of its key.
type Signature struct {
	KeyID string `json:"keyid"`
	Sig   []byte `json:"sig"`
}

// ID returns the receipt's id: the digest of its payload.
func (e Envelope) ID() string { return Digest(e.Payload) }

type statement struct {
	Type          string    `json:"_type"`
	Subject       []subject `json:"subject"`
	PredicateType string    `json:"predicateType"`
	Predicate     *Receipt  `json:"predicate"`
}

type subject struct {
	Name   string `json:"name"`
	Digest struct {
		SHA256 string `json:"sha256"`
	} `json:"digest"`
}

// subjects repeats digests of the predicate where in-toto's tools look for them.
func (r *Receipt) subjects() (all []subject) {
	add := func(name, digest string) {
		if digest != "" {
			s := subject{Name: name}
			s.Digest.SHA256 = digest
			all = append(all, s)
		}
	}
	add("code", r.Requested.Code)
	add("stdout", r.Observed.Stdout)
	if len(all) == 0 {
		add("sandbox", Digest([]byte(r.Requested.Sandbox)))
	}
	return all
}

// signedDigest hashes DSSE's pre-authentication encoding of a payload.
func signedDigest(payload []byte) []byte {
	h := sha256.New()
	h.Write(fmt.Appendf(nil, "DSSEv1 %d %s %d ", len(PayloadType), PayloadType, len(payload)))
	h.Write(payload)
	return h.Sum(nil)
}

// Sign signs r, and sets its ID and KeyID.
func Sign(r *Receipt, s *Signer) (Envelope, error) {
	if r.Kind == "" {
		return Envelope{}, errors.New("signing a receipt: it has no kind")
	}
	r.Observed.Started, r.Observed.Finished = r.Observed.Started.UTC(), r.Observed.Finished.UTC()
	payload, err := json.Marshal(statement{StatementType, r.subjects(), PredicateType, r})
	if err != nil {
		return Envelope{}, fmt.Errorf("encoding a receipt: %w", err)
	}
	sig, err := ecdsa.SignASN1(rand.Reader, s.private, signedDigest(payload))
	if err != nil {
		return Envelope{}, fmt.Errorf("signing a receipt: %w", err)
	}
	r.ID, r.KeyID = Digest(payload), s.key.id
	return Envelope{PayloadType, payload, []Signature{{s.key.id, sig}}}, nil
}

// Open returns the receipt in e, if one of the trusted keys signed it.
func Open(e Envelope, trusted []Key) (*Receipt, error) {
	if e.PayloadType != PayloadType {
		return nil, &MismatchError{"receipt.payloadType", "is not " + PayloadType}
	}
	// Nothing signs the list of signatures, so anything more in it would be a
	// part of a result that could be changed unnoticed.
	if len(e.Signatures) != 1 {
		return nil, &MismatchError{"receipt.signatures", "must hold one signature"}
	}
	signature := e.Signatures[0]
	for _, key := range trusted {
		if key.public == nil || key.id != signature.KeyID {
			continue
		}
		if !ecdsa.VerifyASN1(key.public, signedDigest(e.Payload), signature.Sig) {
			return nil, fmt.Errorf("%w: %w", ErrBadSignature, &MismatchError{"receipt.payload", "or receipt.signatures[0].sig was changed"})
		}
		return decodeStatement(e.Payload, key)
	}
	return nil, fmt.Errorf("%w: %w", ErrUntrustedKey, &MismatchError{"receipt.signatures[0].keyid", fmt.Sprintf("is %.64q", signature.KeyID)})
}

func decodeStatement(payload []byte, key Key) (*Receipt, error) {
	var s statement
	err := json.Unmarshal(payload, &s)
	switch {
	case s.Type != StatementType || s.PredicateType != PredicateType:
		return nil, &MismatchError{"receipt.payload", fmt.Sprintf("is not a receipt that this release can read: its type is %.100q", s.PredicateType)}
	case err != nil || s.Predicate == nil || s.Predicate.Kind == "":
		return nil, &MismatchError{"receipt.payload", "is malformed"}
	}
	s.Predicate.ID, s.Predicate.KeyID = Digest(payload), key.id
	return s.Predicate, nil
}

// ParseEnvelope reads an envelope's JSON, and refuses anything else in it.
func ParseEnvelope(data []byte) (Envelope, error) {
	value, err := parse(data)
	if err != nil {
		return Envelope{}, err
	}
	return envelopeOf(value)
}

func envelopeOf(value any) (Envelope, error) {
	var err error
	o := objectAt("receipt", value, &err)
	e := Envelope{PayloadType: o.text("payloadType"), Payload: o.bytes("payload")}
	for i, item := range o.list("signatures") {
		s := objectAt(element("receipt.signatures", i), item, &err)
		e.Signatures = append(e.Signatures, Signature{s.text("keyid"), s.bytes("sig")})
		s.end()
	}
	o.end()
	return e, err
}

// decodeBase64 accepts one spelling of any bytes.
func decodeBase64(text string) ([]byte, bool) {
	data, err := base64.StdEncoding.Strict().DecodeString(text)
	return data, err == nil && !strings.ContainsAny(text, "\r\n")
}
