package conformance

import (
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// SigningKeys returns, for Target.Secrets, each private key in a folder of keys
// in the forms that it takes: as text, as bytes, and as a little-endian number.
func SigningKeys(dir string) (map[string][]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	secrets := map[string][]byte{}
	for _, entry := range entries {
		text, _ := os.ReadFile(filepath.Join(dir, entry.Name())) // not all are files
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if scalar := scalarOf(block.Bytes); scalar != nil {
				name := "the signing key " + entry.Name()
				reversed := slices.Clone(scalar)
				slices.Reverse(reversed)
				// The key's second line of Base64 holds part of the scalar.
				line := strings.Split(string(pem.EncodeToMemory(&pem.Block{Bytes: block.Bytes})), "\n")[2]
				secrets[name], secrets[name+", as a number"], secrets[name+", as text"] = scalar, reversed, []byte(line)
			}
		}
	}
	if len(secrets) == 0 {
		return nil, fmt.Errorf("%s holds no private key to look for", dir)
	}
	return secrets, nil
}

func scalarOf(der []byte) []byte {
	parsed, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		parsed, err = x509.ParseECPrivateKey(der)
	}
	if key, ok := parsed.(*ecdsa.PrivateKey); ok && err == nil {
		scalar, _ := key.Bytes()
		return scalar
	}
	return nil
}
