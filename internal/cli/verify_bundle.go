package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/sealbox-dev/sealbox/receipt"
)

// exportBundle writes a Sigstore bundle, which names its key and has no log entry.
func exportBundle(stdout io.Writer, name string, envelope receipt.Envelope, inputs []string) error {
	type object = map[string]any
	// cosign passes over a signature whose keyid is not an id of its own making.
	signature := envelope.Signatures[0]
	envelope.Signatures = []receipt.Signature{{Sig: signature.Sig}}
	bundle, err := json.Marshal(object{
		"mediaType":            "application/vnd.dev.sigstore.bundle.v0.3+json",
		"verificationMaterial": object{"publicKey": object{"hint": signature.KeyID}},
		"dsseEnvelope":         envelope,
	})
	if err != nil {
		return err
	}
	bundle = append(bundle, '\n')
	if name == "-" {
		_, err = stdout.Write(bundle)
		return err
	}
	for _, input := range inputs {
		if sameFile(name, input) {
			return fmt.Errorf("the bundle would replace %s; give --export-bundle another name", input)
		}
	}
	if err := os.WriteFile(name, bundle, 0o666); err != nil {
		return fmt.Errorf("cannot write %s: %w", name, cause(err))
	}
	return nil
}

// openBundle reads what exportBundle wrote.
func (s *saved) openBundle(top members, trusted []receipt.Key) (err error) {
	s.Checked = checkedReceipt
	if s.envelope, err = receipt.ParseEnvelope(top["dsseEnvelope"]); err != nil {
		return err
	}
	key := as[members](as[members](top["verificationMaterial"])["publicKey"])
	for i := range s.envelope.Signatures {
		s.envelope.Signatures[i].KeyID = as[string](key["hint"])
	}
	s.Receipt, err = receipt.Open(s.envelope, trusted)
	return err
}
