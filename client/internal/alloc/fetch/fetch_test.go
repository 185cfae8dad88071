package fetch

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/shoenig/test/must"
	"github.com/ulikunitz/xz"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
	"github.com/berth-scheduler/berth/internal/spec/artifact"
	"github.com/berth-scheduler/berth/internal/testenv"
)

var roomy = Limits{HTTPTimeout: time.Minute, GitTimeout: time.Minute, DownloadBytes: 1 << 20, UnpackedBytes: 1 << 20, UnpackedFiles: 100}

// get fetches to local/out, and describes each file and link that is then in local.
func get(t *testing.T, source string, request Request, limits Limits) (string, error) {
	t.Helper()
	dir := allocdir.Dir(t.TempDir())
	must.NoError(t, dir.Build([]string{"web"}))
	var err error
	request.Source, err = artifact.Parse(source, nil)
	must.NoError(t, err)
	request.Destination, err = dir.Locate("web", allocdir.OnHost, "local/out")
	must.NoError(t, err)
	request.Owner, request.Workspace = allocdir.Agent, dir.Workspace("web")
	failure := Get(t.Context(), request, limits)
	must.DirNotExists(t, request.Workspace)

	var found []string
	local := os.DirFS(dir.Local("web"))
	must.NoError(t, fs.WalkDir(local, ".", func(name string, entry fs.DirEntry, _ error) error {
		info, err := entry.Info()
		if target, notLink := fs.ReadLink(local, name); notLink == nil {
			found = append(found, name+"->"+target)
		} else if entry.Name() == ".git" {
			return fs.SkipDir
		} else if content, notFile := fs.ReadFile(local, name); notFile == nil {
			found = append(found, fmt.Sprintf("%s=%s(%v)", name, content, info.Mode()))
		}
		return err
	}))
	return strings.Join(found, " "), failure
}

func serve(t *testing.T, files map[string][]byte) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if content, ok := files[r.URL.Path]; ok {
			_, _ = w.Write(content)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// tarOf gives each regular file the content "hi".
func tarOf(t testing.TB, headers ...tar.Header) []byte {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, header := range headers {
		content := ""
		if header.Typeflag == 0 {
			content = "hi"
		}
		header.Mode, header.Size = cmp.Or(header.Mode, 0o644), int64(len(content))
		must.NoError(t, archive.WriteHeader(&header))
		_, err := io.WriteString(archive, content)
		must.NoError(t, err)
	}
	must.NoError(t, archive.Close())
	return packed.Bytes()
}

func symlink(name, target string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
}

func compress(t testing.TB, format string, plain []byte) []byte {
	var packed bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&packed)
	var err error
	switch format {
	case artifact.XZ:
		w, err = xz.NewWriter(&packed)
	case artifact.Zstd:
		w, err = zstd.NewWriter(&packed)
	}
	must.NoError(t, err)
	_, err = w.Write(plain)
	must.NoError(t, errors.Join(err, w.Close()))
	return packed.Bytes()
}

func zipOf(t testing.TB, name string) []byte {
	var packed bytes.Buffer
	archive, header := zip.NewWriter(&packed), &zip.FileHeader{Name: name}
	header.SetMode(0o755)
	w, err := archive.CreateHeader(header)
	must.NoError(t, err)
	_, err = io.WriteString(w, "hi")
	must.NoError(t, errors.Join(err, archive.Close()))
	return packed.Bytes()
}

func TestDownloads(t *testing.T) {
	app := tarOf(t, tar.Header{Name: "app-1/bin/run", Mode: 0o4755}, symlink("app-1/run", "bin/run"),
		tar.Header{Name: "app-1/copy", Typeflag: tar.TypeLink, Linkname: "app-1/bin/run"})
	bzipped, err := base64.StdEncoding.DecodeString("QlpoOTFBWSZTWZqJtCIAAAABAABgIAAhAIKxdyRThQkJqJtCIA==")
	must.NoError(t, err)
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte("hi")))
	site := serve(t, map[string][]byte{
		"/a.txt": []byte("hi"), "/SUMS": []byte(sum + "  a.txt\n"), "/a.zip": zipOf(t, "bin/run"), "/a.txt.bz2": bzipped,
		"/a.tar": app, "/a.tgz": compress(t, artifact.Gzip, app), "/a.tar.xz": compress(t, artifact.XZ, app), "/a.tar.zst": compress(t, artifact.Zstd, app),
	})
	const text, unpacked = "out/a.txt=hi(-rw-r--r--)", "out/bin/run=hi(-rwxr-xr-x) out/copy=hi(-rwxr-xr-x) out/run->bin/run"
	for _, c := range []struct{ source, mode, want string }{
		{"/a.txt?checksum=sha256:" + sum, "any", text},
		{"/a.txt?checksum=file:" + site + "/SUMS", "any", text},
		{"/a.txt", "file", "out=hi(-rw-r--r--)"},
		{"/a.txt.bz2", "any", text},
		{"/a.zip", "any", "out/bin/run=hi(-rwxr-xr-x)"},
		{"/a.zip", "file", "out=hi(-rwxr-xr-x)"},
		{"/a.tar//app-1", "dir", unpacked},
		{"/a.tgz//app-*", "any", unpacked},
		{"/a.tar.xz//*", "any", unpacked},
		{"/a.tar.zst//app-1/bin/run", "file", "out=hi(-rwxr-xr-x)"},
	} {
		found, err := get(t, site+c.source, Request{Mode: c.mode}, roomy)
		must.NoError(t, err, must.Sprint(c.source))
		must.Eq(t, c.want, found, must.Sprint(c.source))
	}
}

func TestHardLinkAmongAbsoluteNames(t *testing.T) {
	packed := tarOf(t, tar.Header{Name: "/opt/a"}, tar.Header{Name: "/opt/b", Typeflag: tar.TypeLink, Linkname: "/opt/a"})
	found, err := get(t, serve(t, map[string][]byte{"/a.tar": packed})+"/a.tar", Request{}, roomy)
	must.NoError(t, err)
	must.Eq(t, "out/opt/a=hi(-rw-r--r--) out/opt/b=hi(-rw-r--r--)", found)
}

func TestADirectoryListedAfterItsContentsCountsOnce(t *testing.T) {
	dir, limits := tar.Header{Name: "dir/", Typeflag: tar.TypeDir}, roomy
	limits.UnpackedFiles = 2
	site := serve(t, map[string][]byte{
		"/once.tar": tarOf(t, tar.Header{Name: "dir/a"}, dir), "/twice.tar": tarOf(t, tar.Header{Name: "dir/a"}, dir, dir),
	})
	_, err := get(t, site+"/once.tar", Request{}, limits)
	must.NoError(t, err)
	_, err = get(t, site+"/twice.tar", Request{}, limits)
	must.ErrorContains(t, err, "more than 2 files")
}

func TestBadArtifactsInstallNothing(t *testing.T) {
	outside := t.TempDir()
	good := tar.Header{Name: "good"}
	many := make([]tar.Header, roomy.UnpackedFiles+1)
	for i := range many {
		many[i].Name = fmt.Sprint(i)
	}
	whole := compress(t, artifact.Gzip, tarOf(t, good))
	site := serve(t, map[string][]byte{
		"/a": []byte("hi"), "/large": make([]byte, roomy.DownloadBytes+1), "/many.tar": tarOf(t, many...), "/cut.tgz": whole[:len(whole)-4],
		"/large.gz":     compress(t, artifact.Gzip, make([]byte, roomy.UnpackedBytes+1)),
		"/up.tar":       tarOf(t, good, tar.Header{Name: "../up"}),
		"/up.zip":       zipOf(t, "a/../../up"),
		"/absolute.tar": tarOf(t, good, symlink("link", outside)),
		"/through.tar":  tarOf(t, symlink("link", outside), tar.Header{Name: "link/file"}),
		"/chain.tar":    tarOf(t, good, symlink("a/top", ".."), symlink("link", "a/top/..")),
		"/part.tar":     tarOf(t, good, symlink("part/link", "../good")),
		"/hard.tar":     tarOf(t, good, tar.Header{Name: "link", Typeflag: tar.TypeLink, Linkname: "../download"}),
		"/pipe.tar":     tarOf(t, good, tar.Header{Name: "pipe", Typeflag: tar.TypeFifo}),
	})
	for source, want := range map[string]string{
		"/absent": "404 Not Found", "/a?checksum=md5:" + strings.Repeat("0", 32): "checksum does not match",
		"/large": "raise http_max_size", "/large.gz": "raise decompression_size_limit", "/many.tar": "raise decompression_file_count_limit",
		"/up.tar": "leads out", "/up.zip": "leads out", "/through.tar": "unpack it", "/cut.tgz": "unexpected EOF",
		"/absolute.tar": "does not stay inside", "/chain.tar": "does not stay inside", "/hard.tar": "does not stay inside",
		"/part.tar//part": "does not stay inside", "/part.tar//absent": "matches 0", "/pipe.tar": "neither a file",
	} {
		found, err := get(t, site+source, Request{}, roomy)
		must.ErrorContains(t, err, want, must.Sprint(source))
		must.Eq(t, "", found)
	}
	must.FileNotExists(t, outside+"/file")
}

func TestStalledDownloadEnds(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()
	hasty := roomy
	hasty.HTTPTimeout = 50 * time.Millisecond
	_, err := get(t, server.URL+"/a", Request{}, hasty)
	must.ErrorContains(t, err, "raise http_read_timeout")
}

func TestHeadersStayWithTheirHost(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-Key")) }
	elsewhere := httptest.NewServer(http.HandlerFunc(echo))
	defer elsewhere.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("/here", echo)
	mux.Handle("/moved", http.RedirectHandler(elsewhere.URL, http.StatusFound))
	server := httptest.NewTLSServer(mux)
	defer server.Close()

	request := Request{Mode: modeFile, Headers: map[string]string{"X-Key": "secret"}}
	_, err := get(t, server.URL+"/here?token=hidden", request, roomy)
	must.ErrorContains(t, err, "certificate")
	must.StrNotContains(t, err.Error(), "hidden")
	request.Insecure = true
	for path, want := range map[string]string{"/here": "out=secret(", "/moved": "out=("} {
		found, err := get(t, server.URL+path, request, roomy)
		must.NoError(t, err)
		must.StrHasPrefix(t, want, found)
	}
}

func TestGit(t *testing.T) {
	program, root := testenv.Program(t, "git"), t.TempDir()
	repository := filepath.Join(root, "repo")
	must.NoError(t, os.MkdirAll(repository+"/conf", 0o755))
	git := func(args ...string) string {
		cmd := exec.Command(program, append([]string{"-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
		output, err := cmd.CombinedOutput()
		must.NoError(t, err, must.Sprint(string(output)))
		return strings.TrimSpace(string(output))
	}
	commit := func(content string) string {
		must.NoError(t, os.WriteFile(repository+"/conf/a", []byte(content), 0o644))
		git("add", ".")
		git("commit", "-m", content)
		return git("rev-parse", "HEAD")
	}
	git("init")
	first := commit("one")
	git("tag", "v1")
	git("branch", "stable")
	commit("two")
	server := httptest.NewServer(&cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}})
	defer server.Close()

	for source, want := range map[string]string{
		"": "out/conf/a=two", "?depth=1": "out/conf/a=two", "//conf?ref=stable": "out/a=one", "//conf?ref=v1&depth=1": "out/a=one",
		"//conf?depth=1&ref=" + first[:8]: "out/a=one",
	} {
		found, err := get(t, "git::"+server.URL+"/repo"+source, Request{}, roomy)
		must.NoError(t, err, must.Sprint(source))
		must.Eq(t, want+"(-rw-r--r--)", found)
	}
	_, err := get(t, "git::"+strings.Replace(server.URL, "://", "://me:hidden@", 1)+"/absent", Request{}, roomy)
	must.ErrorContains(t, err, "not found")
	must.StrNotContains(t, err.Error(), "hidden")
}

func TestGitsOutputIsNotAllKept(t *testing.T) {
	var output complaint
	for range 3 {
		n, err := output.Write(make([]byte, 40<<10))
		must.NoError(t, err)
		must.Eq(t, 40<<10, n)
	}
	must.Len(t, 64<<10, output)
}
