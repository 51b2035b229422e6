package cli

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/usertext"
)

const maxGradeFile = 4 << 30

type gradeTask struct {
	place   string // its file and line
	request client.GradeRequest
}

type jsonLine struct {
	place  string
	fields members
}

// readGradeTasks reads all of a file, so that a bad line is found before anything runs.
func readGradeTasks(name, problemsName string) ([]gradeTask, error) {
	lines, err := readJSONLines(name)
	if err != nil {
		return nil, err
	}
	if problemsName != "" {
		if err := joinProblems(lines, problemsName); err != nil {
			return nil, err
		}
	}
	tasks := make([]gradeTask, len(lines))
	for i, line := range lines {
		tasks[i].place = line.place
		if tasks[i].request, err = gradeRequestOf(line.fields); err != nil {
			return nil, fmt.Errorf("%s: %w", line.place, err)
		}
	}
	return tasks, nil
}

func joinProblems(lines []jsonLine, name string) error {
	problems, err := readJSONLines(name)
	if err != nil {
		return err
	}
	byID := map[string]members{}
	for _, problem := range problems {
		id := problem.taskID()
		if byID[id] != nil || id == "" {
			return fmt.Errorf("%s: a problem needs a task_id of its own", problem.place)
		}
		// A sample that lacks its answer must not be given the problem's.
		for _, answer := range []string{"code", "completion", "solution"} {
			delete(problem.fields, answer)
		}
		byID[id] = problem.fields
	}
	for i, line := range lines {
		problem := byID[line.taskID()]
		if problem == nil {
			return fmt.Errorf("%s: %s has no problem with this line's task_id", line.place, name)
		}
		lines[i].fields = maps.Clone(problem)
		maps.Copy(lines[i].fields, line.fields)
	}
	return nil
}

// taskID is the same however its JSON was escaped.
func (l jsonLine) taskID() string {
	return cmp.Or(as[string](l.fields["task_id"]), string(l.fields["task_id"]))
}

func readJSONLines(name string) (lines []jsonLine, err error) {
	data, err := readInput(name, maxGradeFile)
	if err != nil {
		return nil, err
	}
	if unzipped, notGzip := gzip.NewReader(bytes.NewReader(data)); notGzip == nil {
		if data, err = io.ReadAll(unzipped); err != nil {
			return nil, fmt.Errorf("cannot unzip %s: %w", name, err)
		}
	}
	number := 0
	for text := range bytes.Lines(usertext.Decode(data)) {
		number++
		// Files that were joined have a byte order mark each.
		if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); len(text) == 0 {
			continue
		}
		line := jsonLine{place: fmt.Sprintf("%s:%d", name, number)}
		if !utf8.Valid(text) {
			return nil, withHint(fmt.Errorf("%s is not UTF-8", line.place), "save the file as UTF-8")
		}
		if err := json.Unmarshal(text, &line.fields); err != nil {
			return nil, withHint(fmt.Errorf("%s is not a JSON object: %w", line.place, err), "put one whole object on each line; `jq -c '.[]'` does so for an array")
		}
		lines = append(lines, line)
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("%s is empty", name)
	}
	return lines, nil
}

// gradeRequestOf passes over the other columns that a data set has.
func gradeRequestOf(fields members) (client.GradeRequest, error) {
	var line struct {
		client.GradeRequest
		Code       *string         `json:"code"`
		Solution   json.RawMessage `json:"solution"`
		Completion json.RawMessage `json:"completion"`
		Prompt     json.RawMessage `json:"prompt"`
		Test       json.RawMessage `json:"test"`
		EntryPoint json.RawMessage `json:"entry_point"`
	}
	whole, _ := json.Marshal(fields) // it came from JSON
	if err := json.Unmarshal(whole, &line); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("%s cannot be this %s", wrong.Field, wrong.Value)
		}
		return client.GradeRequest{}, err
	}
	request, prompt := line.GradeRequest, as[string](line.Prompt)
	var err error
	if request.Code, err = codeOf(prompt, line.Code, textOf(line.Solution), textOf(line.Completion)); err != nil {
		return request, err
	}
	if test := as[string](line.Test); request.Tests == "" && test != "" {
		// The prompt has helpers that the tests use, and they must not get those from the solution.
		request.Tests = prompt + "\n" + test
		entry := as[string](line.EntryPoint)
		name := entry
		// It may be a method, as in Solution().twoSum.
		if end := strings.IndexAny(entry, "(."); end >= 0 {
			name, request.Tests = entry[:end], request.Tests+"\ncheck("+entry+")\n"
		}
		if len(request.Names) == 0 && name != "" {
			request.Names = []string{name}
		}
	}
	for i, each := range as[[]members](fields["cases"]) {
		if textOf(each["stdout"]) == nil {
			return request, fmt.Errorf("cases[%d] has no stdout", i)
		}
	}
	if request.Tests == "" && len(request.Cases) == 0 {
		return request, errors.New("it has neither tests nor cases")
	}
	return request, nil
}

// codeOf refuses a line with two solutions. One is likely a data set's own, which would pass for the model's.
func codeOf(prompt string, code, solution, completion *string) (string, error) {
	whole := cmp.Or(code, solution)
	switch {
	case whole == nil && completion == nil:
		return "", errors.New("it has no code, solution or completion")
	case whole == nil:
		return prompt + *completion, nil
	case solution != nil && *solution != *whole, completion != nil && *completion != *whole && prompt+*completion != *whole:
		return "", errors.New("it has more than one of code, solution and completion, and they differ: keep the one that is to be judged")
	}
	return *whole, nil
}

// textOf returns nil for anything but a string.
func textOf(raw json.RawMessage) *string {
	var text *string
	if json.Unmarshal(raw, &text) != nil {
		return nil
	}
	return text
}
