// Package web serves the pages under /ui/. They are static files that hold no
// data: the browser reads that from the API, with the operator's token.
package web

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed index.html assets
var files embed.FS

const (
	root      = "/ui/"
	assetsDir = "assets/"
)

// policy admits only the agent's own files and API. Its last two rules make the
// browser refuse to turn any string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes does not depend on the host's MIME tables, as package mime would.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// WithPages serves the pages, and passes all other requests to api.
func WithPages(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, isPage := strings.CutPrefix(r.URL.Path, root)
		switch {
		case !isPage && r.URL.Path != "/" && r.URL.Path != "/ui":
			api.ServeHTTP(w, r)
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", http.MethodGet)
			http.Error(w, "Invalid method", http.StatusMethodNotAllowed)
		case !isPage:
			http.Redirect(w, r, root, http.StatusTemporaryRedirect)
		case strings.HasPrefix(name, assetsDir):
			serveFile(w, r, name)
		default:
			serveFile(w, r, "index.html") // whose script picks the page
		}
	})
}

func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	content, err := files.ReadFile(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	// The browser asks each time, so that an upgrade never mixes old files with new.
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
