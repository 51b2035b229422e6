package mirror

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/net/html"

	"github.com/sealbox-dev/sealbox/internal/egress"
)

// IndexHost is the index's name in a sandbox. Lock files hold it, so it must never change.
const IndexHost = "pypi.sealbox.internal"

// IndexURL is what pip and uv are given.
const IndexURL = "http://" + IndexHost + "/simple/"

const maxTagBytes = 128 << 10

var pypi = format{
	noun: "package index", errRead: ErrIndex, accept: "text/html, */*;q=0.1", mediaType: "text/html",
	parse: parsePyPI, pagePath: func(name string) string { return name + "/" }, rewrite: rewritePyPI,
	service: egress.Service{Host: IndexHost, RequestBytes: 4 * maxTagBytes, Variables: map[string]string{
		"PIP_INDEX_URL": IndexURL, "PIP_TRUSTED_HOST": IndexHost, "PIP_DISABLE_PIP_VERSION_CHECK": "1",
		// `uv add` would write UV_DEFAULT_INDEX into the user's pyproject.toml.
		"UV_INDEX_URL": IndexURL, "UV_PYTHON_DOWNLOADS": "never",
		// A cache would hold each package again, within the workspace's limits.
		"PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1",
	}},
}

const (
	projectName = `[A-Za-z0-9](?:[A-Za-z0-9._-]{0,198}[A-Za-z0-9])?`
	fileName    = `[A-Za-z0-9][A-Za-z0-9._+!-]{0,254}`
)

func whole(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) })
}

var (
	projectPattern = whole(projectName)
	filePattern    = whole(fileName)
	pypiPath       = whole(`/simple/(` + projectName + `)/?|/files/(` + projectName + `)/(` + fileName + `)`)
)

// Project returns the one spelling of a project's name, or "" if it is none.
func Project(name string) string {
	if !projectPattern().MatchString(name) {
		return ""
	}
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return strings.ContainsRune("._-", r) })
	return strings.Join(words, "-")
}

func parsePyPI(path string) (name, file string, valid bool) {
	parts := pypiPath().FindStringSubmatch(path)
	if parts == nil {
		return "", "", false
	}
	return Project(parts[1] + parts[2]), parts[3], true
}

// rewritePyPI keeps of each link its digest, and what an installer needs to choose a version.
func rewritePyPI(to io.Writer, page io.Reader, name string, base *url.URL, listed func(string, *url.URL) error) error {
	out, tokens := bufio.NewWriter(to), html.NewTokenizer(page)
	tokens.SetMaxBuf(maxTagBytes)
	fmt.Fprint(out, "<!DOCTYPE html>\n<html><body>\n")
	for tokens.Next() != html.ErrorToken {
		anchor, address, hasMetadata := readAnchor(tokens.Token(), base)
		if address == nil {
			continue
		}
		file := path.Base(address.Path)
		err := listed(file, address)
		if hasMetadata && err == nil {
			metadata := *address
			metadata.Path, metadata.RawPath = address.Path+".metadata", address.EscapedPath()+".metadata"
			err = listed(file+".metadata", &metadata)
		}
		if err != nil {
			return err
		}
		link := url.URL{Path: "/files/" + name + "/" + file, Fragment: address.Fragment}
		anchor.Attr = append(anchor.Attr, html.Attribute{Key: "href", Val: link.String()})
		if _, err := fmt.Fprintf(out, "%s%s</a>\n", anchor, file); err != nil {
			return err
		}
	}
	if !errors.Is(tokens.Err(), io.EOF) {
		return tokens.Err()
	}
	fmt.Fprint(out, "</body></html>\n")
	return out.Flush()
}

// readAnchor returns a tag without its link. The address is nil unless the tag lists a file.
func readAnchor(token html.Token, base *url.URL) (anchor html.Token, address *url.URL, hasMetadata bool) {
	if token.Data != "a" {
		return anchor, nil, false
	}
	anchor = html.Token{Type: html.StartTagToken, Data: "a"}
	for _, attribute := range token.Attr {
		switch attribute.Key {
		case "data-core-metadata", "data-dist-info-metadata":
			hasMetadata = attribute.Val != "false"
			fallthrough
		case "data-requires-python", "data-yanked", "data-upload-time":
			anchor.Attr = append(anchor.Attr, attribute)
		case "href":
			if at := resolve(base, attribute.Val); at != nil && filePattern().MatchString(path.Base(at.Path)) {
				address = at
			}
		}
	}
	return anchor, address, hasMetadata
}
