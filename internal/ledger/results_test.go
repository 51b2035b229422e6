package ledger

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store"
)

func TestAKeptResultComesBackWhole(t *testing.T) {
	long := strings.Repeat("\x01é<\n", 5000)
	result := &client.Result{
		Error: &client.Exception{Name: "E", Traceback: long}, Displays: []client.Bundle{{"text/plain": []byte(`"a"`)}},
		Files: []client.OutputFile{{Path: "empty", Content: []byte{}}, {Path: "omitted", Omitted: true}, {Path: "long", Content: []byte(long)}},
	}
	result.SetOutput([]byte(long), []byte("\xff"+long))
	var kept bytes.Buffer
	if err := writeResult(&kept, result); err != nil {
		t.Fatal(err)
	}
	plain, _ := json.Marshal(result) // as older releases kept it
	for _, stored := range [][]byte{kept.Bytes(), plain} {
		if got, err := readResult(bytes.NewReader(stored)); err != nil || !reflect.DeepEqual(got, result) {
			t.Errorf("got %.200v, %v", got, err)
		}
		if _, err := readResult(bytes.NewReader(stored[:len(stored)-1])); err == nil {
			t.Error("a part passed for the whole")
		}
	}
}

func TestARequestKeepsTheDigestOfItsJSON(t *testing.T) {
	request := client.Request{Code: "a < b", Stdin: strings.Repeat("<\u2028é&\x00", 9000), StdinBase64: make([]byte, 9000)}
	encoded, _ := json.Marshal([]any{"execution", request})
	if got, err := Key(store.Owner{}, "k", "execution", request); err != nil || got.Request != fmt.Sprintf("%x", sha256.Sum256(append(encoded, '\n'))) {
		t.Errorf("got %s, %v", got.Request, err)
	}
}
