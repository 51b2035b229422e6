package server

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/spf13/pflag"

	"github.com/sealbox-dev/sealbox/internal/usertext"
)

const maxConfigFile = 1 << 20

// Resolve completes parsed flags, so that one definition serves all three ways
// to give a setting. What --max-queue leaves open comes from SEALBOX_MAX_QUEUE,
// or else from max_queue in the file that the setting config names.
//
// A command that has only some of the settings passes them as flags, and the
// whole set as known.
func Resolve(flags, known *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "SEALBOX_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(variable)
		if err != nil || flag.Changed || value == "" || known.Lookup(flag.Name) == nil || flag.Name == "help" {
			return
		}
		if err = set(flag, value); err != nil {
			err = fmt.Errorf("%s: %w", variable, err)
		}
	})
	if file := flags.Lookup("config").Value.String(); err == nil && file != "" {
		return resolveFile(file, flags, known)
	}
	return err
}

func resolveFile(file string, flags, known *pflag.FlagSet) error {
	text, err := readConfig(file)
	if err != nil {
		return fmt.Errorf("reading the config file: %w", err)
	}
	var values map[string]toml.Primitive
	meta, err := toml.Decode(text, &values)
	for _, key := range meta.Keys() {
		if err == nil {
			err = meta.PrimitiveDecode(values[key[0]], &entry{key[0], flags, known})
		}
	}
	if located, ok := errors.AsType[toml.ParseError](err); ok {
		return fmt.Errorf("%s:%d: %s", file, max(located.Position.Line, 1), located.Message)
	}
	return err
}

func readConfig(file string) (string, error) {
	opened, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer opened.Close()
	text, err := io.ReadAll(io.LimitReader(opened, maxConfigFile+1))
	if len(text) > maxConfigFile {
		err = fmt.Errorf("%s is larger than 1 MiB", file)
	}
	return string(usertext.Decode(text)), err
}

// An entry sets a flag from the config file. The decoder adds the line to its errors.
type entry struct {
	key          string
	flags, known *pflag.FlagSet
}

func (e *entry) UnmarshalTOML(value any) error {
	name := strings.ReplaceAll(e.key, "_", "-")
	if e.known.Lookup(name) == nil || name == "config" || name == "help" {
		return fmt.Errorf("unknown setting %q: the settings are the flags of `sealbox serve --help`", e.key)
	}
	text, err := flagText(value)
	if flag := e.flags.Lookup(name); err == nil && flag != nil && !flag.Changed {
		err = set(flag, text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", e.key, err)
	}
	return nil
}

// flagText returns a TOML value as it would be written on the command line.
func flagText(value any) (string, error) {
	switch value := value.(type) {
	case string, int64, float64, bool:
		return fmt.Sprint(value), nil
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = fmt.Sprint(item)
		}
		return strings.Join(items, ","), nil
	}
	return "", errors.New("must be a string, a number, true, false or a list")
}

func set(flag *pflag.Flag, value string) error {
	if err := flag.Value.Set(value); err != nil {
		if flag.Value.Type() == "bool" {
			err = errors.New("write true or false")
		}
		return fmt.Errorf("%q is not valid: %w", value, err)
	}
	flag.Changed = true
	return nil
}
