package dockertest

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/shoenig/test/must"
)

// The login that a Registry asks for.
const Username, Password = "puller", "open-sesame"

const manifestType = "application/vnd.docker.distribution.manifest.v2+json"

// Registry serves images on loopback, which a daemon trusts without TLS.
type Registry struct {
	// Address is its host and port.
	Address string

	t     *testing.T
	mu    sync.Mutex
	files map[string][]byte
	pulls int
	gate  chan struct{}
}

// NewRegistry starts a registry that lives until the test ends.
func NewRegistry(t *testing.T) *Registry {
	r := &Registry{t: t, files: map[string][]byte{"/v2/": []byte("{}")}}
	server := httptest.NewServer(r)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	r.Address = server.Listener.Addr().String()
	return r
}

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// Publish adds or replaces an image of busybox with mark in its file /mark, and returns its full name.
func (r *Registry) Publish(repository, tag, mark string) string {
	layer := busyboxLayer(r.t, mark)
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	_, err := packer.Write(layer)
	must.NoError(r.t, err)
	must.NoError(r.t, packer.Close())
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": [%q]}}`,
		runtime.GOARCH, digest(layer))
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q,
		"config": {"mediaType": "application/vnd.docker.container.image.v1+json", "size": %d, "digest": %q},
		"layers": [{"mediaType": "application/vnd.docker.image.rootfs.diff.tar.gzip", "size": %d, "digest": %q}]}`,
		manifestType, len(config), digest(config), packed.Len(), digest(packed.Bytes()))

	r.mu.Lock()
	defer r.mu.Unlock()
	base := "/v2/" + repository
	r.files[base+"/blobs/"+digest(config)], r.files[base+"/blobs/"+digest(packed.Bytes())] = config, packed.Bytes()
	r.files[base+"/manifests/"+tag], r.files[base+"/manifests/"+digest(manifest)] = manifest, manifest
	return r.Address + "/" + repository + ":" + tag
}

// Pulls counts the times that a tag was looked up with the right login.
func (r *Registry) Pulls() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pulls
}

// Stall holds back every download until release is called.
func (r *Registry) Stall() (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	gate := make(chan struct{})
	r.gate = gate
	return sync.OnceFunc(func() { close(gate) })
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if username, password, _ := request.BasicAuth(); username != Username || password != Password {
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		http.Error(w, `{"errors": [{"code": "UNAUTHORIZED", "message": "wrong login"}]}`, http.StatusUnauthorized)
		return
	}
	path := request.URL.Path
	isManifest := strings.Contains(path, "/manifests/")
	r.mu.Lock()
	file, gate := r.files[path], r.gate
	if isManifest && !strings.Contains(path, "sha256:") {
		r.pulls++
	}
	r.mu.Unlock()
	if file == nil {
		http.Error(w, `{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}`, http.StatusNotFound)
		return
	}
	if gate != nil && strings.Contains(path, "/blobs/") {
		select {
		case <-gate:
		case <-request.Context().Done():
			return
		}
	}
	if isManifest {
		w.Header().Set("Content-Type", manifestType)
	}
	w.Header().Set("Docker-Content-Digest", digest(file))
	w.Header().Set("Content-Length", strconv.Itoa(len(file)))
	_, _ = w.Write(file) // the daemon may have given up
}
