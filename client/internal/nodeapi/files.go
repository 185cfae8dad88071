package nodeapi

import (
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
)

func describe(info fs.FileInfo) api.FileInfo {
	return api.FileInfo{
		Name: info.Name(), IsDir: info.IsDir(), Size: info.Size(), FileMode: info.Mode().String(), ModTime: info.ModTime().UTC(),
	}
}

func openRequested(r *http.Request, status runner.Status) (entry, error) {
	tree, err := openTree(status)
	if err != nil {
		return entry{}, err
	}
	defer tree.root.Close()
	return tree.open(r.URL.Query().Get("path"))
}

func openRegular(r *http.Request, status runner.Status) (entry, error) {
	target, err := openRequested(r, status)
	if err == nil && !target.Mode().IsRegular() {
		target.close()
		return entry{}, errkind.New(errkind.Invalid, "%q is not a regular file", r.URL.Query().Get("path"))
	}
	return target, err
}

func list(w http.ResponseWriter, r *http.Request, status runner.Status) error {
	dir, err := openRequested(r, status)
	if err != nil {
		return err
	}
	defer dir.close()
	if !dir.IsDir() {
		return errkind.New(errkind.Invalid, "%q is not a directory", r.URL.Query().Get("path"))
	}
	infos, err := dir.file.Readdir(-1)
	if err != nil {
		return err
	}
	listing := make([]api.FileInfo, len(infos))
	for i, info := range infos {
		listing[i] = describe(info)
	}
	slices.SortFunc(listing, func(a, b api.FileInfo) int { return strings.Compare(a.Name, b.Name) })
	writeJSON(w, listing)
	return nil
}

func stat(w http.ResponseWriter, r *http.Request, status runner.Status) error {
	target, err := openRequested(r, status)
	if err != nil {
		return err
	}
	defer target.close()
	info := describe(target)
	if target.Mode().IsRegular() {
		head := make([]byte, 512)
		n, _ := target.file.Read(head)
		info.ContentType = http.DetectContentType(head[:n])
	}
	writeJSON(w, info)
	return nil
}

// read serves a file from offset, up to limit bytes or else its present end.
func read(w http.ResponseWriter, r *http.Request, status runner.Status) error {
	offset, err := byteCount(r, "offset")
	if err != nil {
		return err
	}
	var limit int64
	// Nomad's CLI asks for the rest of a file with -1.
	if r.URL.Query().Get("limit") != "-1" {
		limit, err = byteCount(r, "limit")
		if err != nil {
			return err
		}
	}
	target, err := openRegular(r, status)
	if err != nil {
		return err
	}
	defer target.close()
	length := max(target.Size()-offset, 0)
	if limit > 0 {
		length = min(length, limit)
	}
	setPlainText(w)
	if _, err := io.Copy(w, io.NewSectionReader(target.file, offset, length)); err != nil {
		// Only a broken connection tells the caller that the body is incomplete.
		panic(http.ErrAbortHandler)
	}
	return nil
}
