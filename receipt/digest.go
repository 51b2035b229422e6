package receipt

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sealbox-dev/sealbox/receipt/strictjson"
)

// Digest returns the lower-case hex SHA-256 of data.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// VariablesDigest returns the JSON digest of a request's env.
func VariablesDigest(env map[string]string) string {
	object := make(map[string]any, len(env))
	for name, value := range env {
		object[name] = value
	}
	return jsonDigest(object)
}

// ArgumentsDigest returns the JSON digest of the list of a request's filename
// and args, or "" if it has neither.
func ArgumentsDigest(filename string, args []string) string {
	if filename == "" && len(args) == 0 {
		return ""
	}
	list := []any{filename}
	for _, arg := range args {
		list = append(list, arg)
	}
	return jsonDigest(list)
}

func jsonDigest(value any) string { return Digest(appendCanonical(nil, value)) }

func appendCanonical(b []byte, value any) []byte {
	switch v := value.(type) {
	case bool:
		if v {
			return append(b, 't')
		}
		return append(b, 'f')
	case json.Number:
		return append(append(append(b, 'd'), decimal(string(v))...), ';')
	case string:
		b = strconv.AppendInt(append(b, 's'), int64(len(v)), 10)
		return append(append(b, ':'), v...)
	case []any:
		b = append(b, '[')
		for _, item := range v {
			b = appendCanonical(b, item)
		}
		return append(b, ']')
	case map[string]any:
		b = append(b, '{')
		for _, key := range slices.Sorted(maps.Keys(v)) {
			b = appendCanonical(appendCanonical(b, key), v[key])
		}
		return append(b, '}')
	}
	return append(b, 'n')
}

// decimal spells a JSON number's exact value in one way: 1.50 and 15e-1 are
// both 15e-1. No rounding is involved, so large integers keep every digit.
func decimal(literal string) string {
	mantissa, power, scientific := strings.Cut(strings.ToLower(literal), "e")
	mantissa, negative := strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	if digits == "" {
		return "0"
	}
	var exponent int64
	if scientific {
		// Out of range it saturates, far from any number that a server signs.
		exponent, _ = strconv.ParseInt(power, 10, 32)
	}
	significant := strings.TrimRight(digits, "0")
	exponent += int64(len(digits) - len(significant) - len(fraction))
	if negative {
		significant = "-" + significant
	}
	return significant + "e" + strconv.FormatInt(exponent, 10)
}

// What common JSON libraries carry without complaint.
const (
	portableDepth  = 64
	portableDigits = 4000 // Python refuses integers of more than 4300
)

// portable returns b as it survives any reader and writer of JSON, and its
// digest. A form that cannot be made to survive becomes a string of its text.
func portable(b Bundle) (Bundle, string) {
	clean, object := make(Bundle, len(b)), make(map[string]any, len(b))
	for mimeType, raw := range b {
		mimeType = Text([]byte(mimeType))
		clean[mimeType], object[mimeType] = portableForm(raw)
	}
	return clean, jsonDigest(object)
}

func portableForm(raw json.RawMessage) (clean json.RawMessage, value any) {
	// Most forms are strings, often long ones, that every reader takes alike as they are.
	if len(raw) > 0 && raw[0] == '"' {
		if text, err := strictjson.Parse(raw); err == nil {
			return raw, text
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	ok := decoder.Decode(&value) == nil
	if ok {
		value, ok = portableValue(value, 0)
	}
	if !ok {
		value = Text(raw)
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false) // which could make it six times as long
	_ = encoder.Encode(value)    // what was decoded can be encoded
	return bytes.TrimSuffix(encoded.Bytes(), []byte("\n")), value
}

func portableValue(value any, depth int) (_ any, ok bool) {
	if depth > portableDepth {
		return nil, false
	}
	switch v := value.(type) {
	case json.Number:
		return portableNumber(v)
	case []any:
		for i := range v {
			if v[i], ok = portableValue(v[i], depth+1); !ok {
				return nil, false
			}
		}
	case map[string]any:
		for key := range v {
			if v[key], ok = portableValue(v[key], depth+1); !ok {
				return nil, false
			}
		}
	}
	return value, true
}

// portableNumber keeps an integer, and gives any other number the shortest
// digits of its nearest double, which are what readers write back.
func portableNumber(n json.Number) (json.Number, bool) {
	if !strings.ContainsAny(string(n), ".eE") {
		return n, len(n) <= portableDigits
	}
	f, err := n.Float64()
	if err != nil {
		return n, false
	}
	if shortest := strconv.FormatFloat(f, 'e', -1, 64); decimal(shortest) != decimal(string(n)) {
		return json.Number(shortest), true
	}
	return n, true
}
