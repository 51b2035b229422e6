package envtest

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// Index serves files on loopback as a private package index, and returns its URL, which has the password "sesame".
func Index(t *testing.T, files map[string][]byte) string {
	t.Helper()
	address, stop := StartIndex(files)
	t.Cleanup(stop)
	return address
}

// StartIndex is Index for a server that outlasts one test.
func StartIndex(files map[string][]byte) (address string, stop func()) {
	mux := http.NewServeMux()
	mux.HandleFunc("/simple/{project}/", func(w http.ResponseWriter, r *http.Request) {
		var page string
		for name, content := range files {
			if strings.HasPrefix(name, r.PathValue("project")+"-") {
				page += fmt.Sprintf(`<a href="../../packages/%s#sha256=%x">%[1]s</a>`, name, sha256.Sum256(content))
			}
		}
		if page == "" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, page)
	})
	mux.HandleFunc("/packages/{name}", func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(files[r.PathValue("name")]) })
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ci" || password != "sesame" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	return strings.Replace(server.URL, "//", "//ci:sesame@", 1) + "/simple", server.Close
}
