package envtest

import (
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// An NPMPackage is one version of a package.
type NPMPackage struct {
	Name, Version string
	Manifest      string   // more members of its package.json
	Files         []string // as Archive takes them
}

func (p NPMPackage) manifest() string {
	return strings.TrimSuffix(fmt.Sprintf(`{"name": %q, "version": %q, %s`, p.Name, p.Version, p.Manifest), ", ") + "}"
}

// Tarball is the package as npm pack writes it.
func (p NPMPackage) Tarball() []byte {
	entries := []string{"package/package.json=" + p.manifest()}
	for _, file := range p.Files {
		entries = append(entries, "package/"+file)
	}
	return Gzipped(Archive(entries...))
}

// Registry serves packages on loopback as a private npm registry, and returns
// its URL, which has the password "sesame". A package's last version is its latest.
func Registry(t *testing.T, packages ...NPMPackage) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "sesame" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		versions, tags := map[string]any{}, map[string]string{}
		for i, p := range packages {
			link, sum := fmt.Sprintf("/archives/%d.tgz", i), sha512.Sum512(p.Tarball())
			switch r.URL.EscapedPath() {
			case link:
				_, _ = w.Write(p.Tarball())
				return
			case "/npm/" + strings.ReplaceAll(p.Name, "/", "%2F"):
				var manifest map[string]any
				testkit.Must(0, json.Unmarshal([]byte(p.manifest()), &manifest))
				manifest["dist"] = map[string]string{"tarball": "http://" + r.Host + link, "integrity": "sha512-" + base64.StdEncoding.EncodeToString(sum[:])}
				versions[p.Version], tags["latest"] = manifest, p.Version
			}
		}
		if len(versions) == 0 {
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"name": strings.TrimPrefix(r.URL.Path, "/npm/"), "dist-tags": tags, "versions": versions})
	}))
	t.Cleanup(server.Close)
	return strings.Replace(server.URL, "//", "//ci:sesame@", 1) + "/npm"
}
