package mirror

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"path"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/egress"
)

// RegistryHost is the registry's name in a sandbox. Lock files hold it, so it must never change.
const RegistryHost = "npm.sealbox.internal"

// RegistryURL is what npm is given.
const RegistryURL = "http://" + RegistryHost + "/"

// NPMName is a regular expression for a package's name.
const NPMName = `(?:@\w[\w.-]{0,213}/[\w.-]{0,213}\w|\w[\w.-]{0,213})`

// maxValueBytes bounds what is held of a page at once, such as one version's manifest.
const maxValueBytes = 1 << 20

var npm = format{
	noun: "npm registry", errRead: ErrRegistry, mediaType: "application/json",
	// The short form of a page has all that an install needs.
	accept: "application/vnd.npm.install-v1+json, application/json;q=0.8, */*;q=0.1",
	parse:  parseNPM, pagePath: url.PathEscape, rewrite: rewriteNPM,
	service: egress.Service{Host: RegistryHost, RequestBytes: 4 * maxValueBytes, Variables: map[string]string{
		"npm_config_registry": RegistryURL, "npm_config_audit": "false", "npm_config_fund": "false", "npm_config_update_notifier": "false",
		"npm_config_maxsockets": "8", // so that one install fits a tenant's share of a small server
		// A sandbox that does not keep the home drops this folder without a remark.
		"npm_config_cache": channel.HomeDir + "/.cache/npm",
	}},
}

var npmPath = whole(`/(` + NPMName + `)(?:/-/([\w.+-]{1,500}\.tgz))?`)

func parseNPM(path string) (name, file string, valid bool) {
	parts := npmPath().FindStringSubmatch(path)
	if parts == nil {
		return "", "", false
	}
	return parts[1], parts[2], true
}

// rewriteNPM keeps a page's tags and versions. Archives get the paths that npm's
// own registry has, so a lock file that was made against that one works here.
func rewriteNPM(to io.Writer, page io.Reader, name string, base *url.URL, listed func(string, *url.URL) error) error {
	out, in, comma := bufio.NewWriter(to), newJSONReader(page), ""
	tags := json.RawMessage("{}")
	copyVersion := func(version string) error {
		var manifest map[string]json.RawMessage
		if err := in.decode(&manifest); err != nil {
			return err
		}
		var dist struct {
			Tarball   string `json:"tarball"`
			Integrity string `json:"integrity,omitempty"`
			Shasum    string `json:"shasum,omitempty"`
		}
		file := path.Base(name) + "-" + version + ".tgz"
		link := name + "/-/" + file
		usable := json.Unmarshal(manifest["dist"], &dist) == nil && npmPath().MatchString("/"+link)
		address := resolve(base, dist.Tarball)
		if !usable || address == nil {
			return nil
		}
		if err := listed(file, address); err != nil {
			return err
		}
		// A registry's own notes, such as _resolved, can hold its addresses.
		maps.DeleteFunc(manifest, func(key string, _ json.RawMessage) bool {
			return strings.HasPrefix(key, "_") && key != "_hasShrinkwrap"
		})
		dist.Tarball = RegistryURL + link
		manifest["dist"], _ = json.Marshal(dist) // strings always encode
		fmt.Fprintf(out, "%s%q:", comma, version)
		comma = ","
		return json.NewEncoder(out).Encode(manifest)
	}
	fmt.Fprintf(out, `{"name":%q,"versions":{`, name)
	err := in.members(func(key string) error {
		switch key {
		case "versions":
			return in.members(copyVersion)
		case "dist-tags":
			return in.decode(&tags)
		}
		return in.skip()
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `},"dist-tags":%s}`, tags)
	return out.Flush()
}

var (
	errLargeValue = errors.New("a part of the page is larger than 1 MiB")
	errNoObject   = errors.New("the page is not a package's")
)

// A jsonReader walks through a document of any size in bounded memory.
type jsonReader struct {
	decoder *json.Decoder
	from    io.Reader
	read    int64
}

func newJSONReader(from io.Reader) *jsonReader {
	j := &jsonReader{from: from}
	j.decoder = json.NewDecoder(j)
	return j
}

// Read lets the decoder get only so far ahead of what it has handed on.
func (j *jsonReader) Read(p []byte) (int, error) {
	room := j.decoder.InputOffset() + maxValueBytes - j.read
	if room <= 0 {
		return 0, errLargeValue
	}
	n, err := j.from.Read(p[:min(int64(len(p)), room)])
	j.read += int64(n)
	return n, err
}

func (j *jsonReader) decode(into any) error { return j.decoder.Decode(into) }

// members reads an object. each must read the value of the key that it is given.
func (j *jsonReader) members(each func(key string) error) error {
	if opening, err := j.decoder.Token(); err != nil {
		return err
	} else if opening != json.Delim('{') {
		return errNoObject
	}
	for {
		token, err := j.decoder.Token()
		key, isKey := token.(string)
		if !isKey {
			return err // nil at the closing brace
		}
		if err := each(key); err != nil {
			return err
		}
	}
}

func (j *jsonReader) skip() error {
	const maxDepth = 100
	for depth := 0; depth < maxDepth; {
		token, err := j.decoder.Token()
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		if err != nil || depth == 0 {
			return err
		}
	}
	return errNoObject
}
