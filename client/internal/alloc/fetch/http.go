package fetch

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/artifact"
)

const (
	maxRedirects    = 10
	maxChecksumList = 1 << 20
)

// download fills tree from an http or https source.
func download(request order, tree *os.Root) error {
	source, limits := request.Source, request.Limits
	if source.Packing.Archive == "" && request.Mode == modeDir {
		return errors.New(`mode is "dir", but the source is not an archive: use mode "any", or set the archive option`)
	}
	if source.Packing.Archive == "" && source.Filename == "" && request.Mode != modeFile {
		return errors.New(`the source names no file: use mode "file" with a destination, or set the filename option`)
	}
	client := newClient(request)
	want, err := resolveChecksum(client, request)
	if err != nil {
		return err
	}
	file, err := os.OpenFile("download", os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	tooLarge := beyondLimit(fmt.Sprintf("it is larger than %d bytes", limits.DownloadBytes), "http_max_size")
	if err := read(client, request, source.URL, &quota{w: file, left: limits.DownloadBytes, exceeded: tooLarge}); err != nil {
		return err
	}
	if err := verify(file, want); err != nil {
		return err
	}
	name := cmp.Or(source.Filename, "download")
	if source.Packing != (artifact.Packing{}) {
		return unpack(file, source.Packing, name, limits, tree)
	}
	// The tree has no links yet.
	final := filepath.Join(tree.Name(), name)
	return errors.Join(file.Chmod(0o644), os.MkdirAll(filepath.Dir(final), 0o700), os.Rename(file.Name(), final))
}

func newClient(request order) *http.Client {
	transport := request.Route.transport()
	transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: request.Insecure}
	return &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, before []*http.Request) error {
		if len(before) >= maxRedirects {
			return fmt.Errorf("there are more than %d redirects", maxRedirects)
		}
		// It would repeat the parameters, which may be secret.
		next.Header.Del("Referer")
		if !sameOrigin(next.URL, request.Source.URL) {
			for name := range request.Headers {
				if !harmlessHeader(name) {
					next.Header.Del(name)
				}
			}
		}
		return nil
	}}
}

func sameOrigin(to, from *url.URL) bool {
	return to.Host == from.Host && (to.Scheme == from.Scheme || to.Scheme == "https")
}

func harmlessHeader(name string) bool {
	return strings.EqualFold(name, "Accept") || strings.EqualFold(name, "User-Agent")
}

func read(client *http.Client, request order, from *url.URL, to io.Writer) error {
	get, err := http.NewRequest(http.MethodGet, from.String(), nil)
	if err != nil {
		return errors.Unwrap(err)
	}
	for name, value := range request.Headers {
		if harmlessHeader(name) || sameOrigin(from, request.Source.URL) {
			get.Header.Set(name, value)
		}
	}
	get.Host = cmp.Or(get.Header.Get("Host"), get.Host)
	response, err := client.Do(get)
	if err != nil {
		// The outer error quotes the URL's parameters.
		return errors.Unwrap(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %s", response.Status)
	}
	_, err = io.Copy(to, response.Body)
	return err
}

func resolveChecksum(client *http.Client, request order) (artifact.Checksum, error) {
	want := request.Source.Checksum
	if want.List == nil {
		return want, nil
	}
	var list bytes.Buffer
	if err := read(client, request, want.List, &quota{w: &list, left: maxChecksumList, exceeded: errors.New("it is too large")}); err != nil {
		return want, fmt.Errorf("read the checksums at %s: %w", artifact.Redact(want.List), err)
	}
	return artifact.FindChecksum(list.String(), path.Base(request.Source.URL.Path))
}

func verify(file *os.File, want artifact.Checksum) error {
	if want.Sum == nil {
		return nil
	}
	hash := want.Hash.New()
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if got := hash.Sum(nil); !bytes.Equal(got, want.Sum) {
		return fmt.Errorf("the checksum does not match: the job expects %x, but the download has %x", want.Sum, got)
	}
	return nil
}

// quota is a writer that takes so many bytes.
type quota struct {
	w        io.Writer
	left     int64
	exceeded error
}

func (q *quota) spend(bytes int64) error {
	q.left -= bytes
	if q.left < 0 {
		return q.exceeded
	}
	return nil
}

func (q *quota) Write(data []byte) (int, error) {
	if err := q.spend(int64(len(data))); err != nil {
		return 0, err
	}
	return q.w.Write(data)
}
