package environment

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

// cacheFormat must rise whenever the same files would be described differently.
const cacheFormat = "6"

// A stamp stands for a file's content. That of an absent file is zero.
type stamp [4]int64

// stamps are by host path. Each is taken before its file is read.
type stamps map[string]stamp

func stampOf(name string) stamp {
	info, err := os.Lstat(name)
	if err != nil {
		return stamp{}
	}
	inode, changed := identity(info)
	return stamp{info.Size(), info.ModTime().UnixNano(), inode, changed}
}

func (s stamps) take(name string) {
	if _, ok := s[name]; !ok {
		s[name] = stampOf(name)
	}
}

func (s stamps) changed() bool {
	for name, was := range s {
		if stampOf(name) != was {
			return true
		}
	}
	return false
}

type cacheEntry struct {
	Environment *Environment
	Stamps      stamps
}

// cached returns what describe last returned for this key, if none of the files
// that it read has changed. A cache that cannot be used only costs time.
func cached(folder string, key []string, describe func() (*Environment, error)) (*Environment, error) {
	if folder == "" {
		return describe()
	}
	sum := sha256.Sum256([]byte(cacheFormat + "\x00" + strings.Join(key, "\x00")))
	file := filepath.Join(folder, "python-"+hex.EncodeToString(sum[:12])+".json")

	var entry cacheEntry
	if data, err := os.ReadFile(file); err == nil && json.Unmarshal(data, &entry) == nil {
		if entry.Environment != nil && len(entry.Stamps) > 0 && !entry.Stamps.changed() {
			entry.Environment.stamps = entry.Stamps
			return entry.Environment, nil
		}
	}
	env, err := describe()
	if err != nil {
		return nil, err
	}
	if data, err := json.Marshal(cacheEntry{env, env.stamps}); err == nil && os.MkdirAll(folder, 0o700) == nil {
		_ = replaceFile(file, data, false)
	}
	return env, nil
}

func replaceFile(name string, data []byte, durable bool) error {
	file, err := os.CreateTemp(filepath.Dir(name), ".new-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(data)
	if err == nil && durable {
		err = file.Sync()
	}
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}
