package conformance_test

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

type task struct {
	ID         string `json:"task_id"`
	Prompt     string `json:"prompt"`
	Solution   string `json:"canonical_solution"`
	Test       string `json:"test"`
	EntryPoint string `json:"entry_point"`
}

func humanEval(t *testing.T) (tasks []task) {
	name := os.Getenv("SEALBOX_TEST_HUMANEVAL")
	if name == "" {
		name = filepath.Join(testkit.Root(), "../shared/data/HumanEval.jsonl.gz")
	}
	file, err := os.Open(name)
	if err != nil {
		t.Skipf("SEALBOX_TEST_HUMANEVAL does not name HumanEval.jsonl.gz: %v", err)
	}
	defer file.Close()
	for lines := json.NewDecoder(testkit.Must(gzip.NewReader(file))); lines.More(); {
		tasks = append(tasks, task{})
		testkit.Check(t, lines.Decode(&tasks[len(tasks)-1]))
	}
	if len(tasks) != 164 {
		t.Fatalf("there are %d tasks", len(tasks))
	}
	return tasks
}

// The client returns no result whose receipt it has not verified.
func TestHumanEval(t *testing.T) {
	tasks := humanEval(t)
	onEachBackend(t, func(t *testing.T, i *installation) {
		grade := func(k task, solution string, want client.Status) {
			code := k.Prompt + solution + "\n" + k.Test + "\ncheck(" + k.EntryPoint + ")\n"
			got, err := i.client.Run(t.Context(), client.Request{Code: code, Limits: client.Limits{TimeoutSeconds: 300}})
			switch {
			case err != nil:
				t.Errorf("%s: %v", k.ID, err)
			case got.Status != want || want == client.StatusError && got.Error.Name == "SyntaxError":
				t.Errorf("%s is %s, want %s: %s", k.ID, got.Status, want, got.Stderr)
			case !got.Verified.Observed.Fresh || got.Verified.Observed.Backend != cmp.Or(i.backend, got.Verified.Observed.Backend):
				t.Errorf("%s has the receipt %+v", k.ID, got.Verified.Observed)
			}
		}
		// More at once would start more gVisor boxes than they save time.
		workers := 2
		if i == remote {
			workers = 8
		}
		var all sync.WaitGroup
		for first := range workers {
			all.Go(func() {
				for n := first; n < len(tasks); n += workers {
					grade(tasks[n], tasks[n].Solution, client.StatusOK)
					grade(tasks[n], "", client.StatusError)
				}
			})
		}
		all.Wait()
	})
}
