package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/sealbox-dev/sealbox/internal/usertext"
)

const maxKeyFile = 1 << 20

// openInput opens a file that the user named, or stdin for "-". Closing stdin
// makes a second "-" an error, and not an empty file.
func openInput(name string) (*os.File, error) {
	if name == "-" {
		return os.Stdin, nil
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w; check the path", name, cause(err))
	}
	return file, nil
}

// readInput reads such a file, up to a limit.
func readInput(name string, limit int64) ([]byte, error) {
	file, err := openInput(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	tooLarge := fmt.Errorf("%s is larger than the limit of %s", name, formatSize(limit))
	var content bytes.Buffer
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		if info.Size() > limit {
			return nil, tooLarge
		}
		content.Grow(int(info.Size()) + bytes.MinRead)
	}
	if _, err := content.ReadFrom(io.LimitReader(file, limit+1)); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w; name a file", name, cause(err))
	}
	if int64(content.Len()) > limit {
		return nil, tooLarge
	}
	return content.Bytes(), nil
}

// readText is readInput for text that an editor or a shell saved.
func readText(name string, limit int64) ([]byte, error) {
	data, err := readInput(name, limit)
	return usertext.Decode(data), err
}

func formatSize(n int64) string {
	size, unit := float64(n), "B"
	for _, next := range []string{"KiB", "MiB", "GiB"} {
		if size >= 1024 {
			size, unit = size/1024, next
		}
	}
	return fmt.Sprintf("%.4g %s", size, unit)
}
