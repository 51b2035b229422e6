package usertext

import "testing"

func TestDecode(t *testing.T) {
	for saved, want := range map[string]string{
		"":                         "",
		"é":                        "é",
		"\ufeffé\r\n":              "é\r\n",
		"\xff\xfe\xe9\x00":         "é",
		"\xfe\xff\xd8\x3d\xde\x00": "😀",
		"\xff":                     "\xff", // what is not text stays so, for a strict parser to refuse
		"\ufeff\xff":               "\xff",
	} {
		if got := string(Decode([]byte(saved))); got != want {
			t.Errorf("%q: got %q, want %q", saved, got, want)
		}
	}
}
