package fusion

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
)

// files is what any request says of them.
type files struct {
	Files      map[string]*door.Bytes `json:"files"`
	FetchFiles []string               `json:"fetch_files"`
}

// inputs checks the wanted files, and returns those that were sent.
func (req files) inputs() (inputs []client.InputFile, err error) {
	for _, name := range req.FetchFiles {
		if name = door.Relative(name); path.IsAbs(name) || strings.HasPrefix(name+"/", "../") {
			return nil, door.Invalidf("fetch_files: %.80q is outside the working directory", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(req.Files)) {
		if content := req.Files[name]; content != nil {
			inputs = append(inputs, client.InputFile{Path: door.Relative(name), ContentBase64: *content})
		}
	}
	return inputs, nil
}

// fetch returns those of the wanted files that the call made or was given.
func (req files) fetch(made []client.OutputFile) (fetched map[string][]byte, notes []string) {
	there := map[string][]byte{}
	for name, content := range req.Files {
		if content != nil {
			there[door.Relative(name)] = *content
		}
	}
	for _, file := range made {
		there[file.Path], _ = door.Content(file)
	}
	fetched = map[string][]byte{}
	for _, name := range req.FetchFiles {
		if content, ok := there[door.Relative(name)]; content != nil {
			fetched[name] = content
		} else if ok {
			notes = append(notes, fmt.Sprintf("%s is too large to return.", name))
		}
	}
	return fetched, notes
}
