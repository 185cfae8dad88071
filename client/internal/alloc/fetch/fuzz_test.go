package fetch

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/artifact"
)

var (
	plainTar = artifact.Packing{Archive: artifact.Tar}
	plainZip = artifact.Packing{Archive: artifact.Zip}
)

// unpackBytes fills a directory named tree, which has the archive beside it.
func unpackBytes(t *testing.T, packed []byte, packing artifact.Packing) (*os.Root, error) {
	dir := t.TempDir()
	must.NoError(t, os.Mkdir(filepath.Join(dir, "tree"), 0o700))
	must.NoError(t, os.WriteFile(filepath.Join(dir, "download"), packed, 0o600))
	file, err := os.Open(filepath.Join(dir, "download"))
	must.NoError(t, err)
	defer file.Close()
	tree, err := os.OpenRoot(filepath.Join(dir, "tree"))
	must.NoError(t, err)
	t.Cleanup(func() { tree.Close() })
	return tree, unpack(file, packing, "a", roomy, tree)
}

func mustUnpackWithinBounds(t *testing.T, packed []byte, packing artifact.Packing) {
	tree, failure := unpackBytes(t, packed, packing)
	beside, err := os.ReadDir(filepath.Dir(tree.Name()))
	must.NoError(t, err)
	must.Len(t, 2, beside)
	refusal := walk(t.Context(), tree, func(entry) error { return nil })
	files, size := int64(-1), int64(0) // The top is not the archive's.
	must.NoError(t, filepath.Walk(tree.Name(), func(path string, info fs.FileInfo, err error) error {
		files++
		if err != nil {
			return nil // The path is too long to look at.
		}
		must.Zero(t, info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink))
		if info.Mode().IsRegular() {
			size += info.Size()
		} else if target, err := filepath.EvalSymlinks(path); err == nil && failure == nil && refusal == nil {
			top, _ := filepath.EvalSymlinks(tree.Name())
			must.StrHasPrefix(t, top+"/", target+"/")
		}
		return nil
	}))
	must.LessEq(t, roomy.UnpackedFiles, files)
	must.LessEq(t, roomy.UnpackedBytes, size)
}

func FuzzUnpack(f *testing.F) {
	packings := []artifact.Packing{
		plainTar, plainZip, {Compression: artifact.Gzip, Archive: artifact.Tar}, {Compression: artifact.Zstd, Archive: artifact.Tar},
		{Compression: artifact.XZ}, {Compression: artifact.Bzip2},
	}
	app := tarOf(f, tar.Header{Name: "bin/run", Mode: 0o4755}, symlink("é", "bin/run"))
	for i, packed := range [][]byte{
		app, zipOf(f, "bin/run"), compress(f, artifact.Gzip, app), compress(f, artifact.Zstd, app),
		compress(f, artifact.XZ, []byte("hi")), []byte("BZh9\x17rE8P\x90\x00\x00\x00\x00"),
	} {
		f.Add(packed, uint8(i))
	}
	f.Fuzz(func(t *testing.T, packed []byte, packing uint8) {
		mustUnpackWithinBounds(t, packed, packings[int(packing)%len(packings)])
	})
}

// FuzzEntries gets past the checksums of tar's headers. Each line is a type flag, a name, and perhaps a space and a target.
func FuzzEntries(f *testing.F) {
	f.Add("5a/\n0a/b\n2c a/b\n1/d a/b\n0c")
	f.Add("2a/top ..\n2b a/top/..\n0b/c")
	f.Add("2a ../download\n1b a\n0../c\n6d")
	f.Add("0" + strings.Repeat("a/", 200) + "b")
	f.Add("2l " + strings.Repeat("a/", 200) + "\n5l/b")
	f.Fuzz(func(t *testing.T, listing string) {
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		for line := range strings.Lines(listing) {
			name, target, _ := strings.Cut(strings.TrimSuffix(line[1:], "\n"), " ")
			_ = archive.WriteHeader(&tar.Header{Typeflag: line[0], Name: name, Linkname: target, Mode: 0o7777}) // A bad one is left out.
		}
		mustUnpackWithinBounds(t, packed.Bytes(), plainTar)
	})
}

func TestLongPathsAreRefused(t *testing.T) {
	_, err := unpackBytes(t, tarOf(t, tar.Header{Name: strings.Repeat("a/", maxPath) + "b"}), plainTar)
	must.ErrorContains(t, err, "longer than 4096 bytes")

	deep := strings.Repeat(strings.Repeat("a", 200)+"/", 15)
	tree, err := unpackBytes(t, tarOf(t, tar.Header{Name: deep + "b"}, symlink("link", deep), tar.Header{Name: "link/" + deep + "b"}), plainTar)
	must.NoError(t, err)
	err = walk(t.Context(), tree, func(entry) error { return nil })
	must.ErrorContains(t, err, "longer than 4096 bytes")
}

func TestLinksCannotMultiplyASearch(t *testing.T) {
	var loops []tar.Header
	for i := range 90 {
		loops = append(loops, symlink(fmt.Sprintf("%0200d", i), "."))
	}
	tree, err := unpackBytes(t, tarOf(t, loops...), plainTar)
	must.NoError(t, err)
	_, err = chooseTop(tree, "*/*/*/*/*/*/*")
	must.ErrorContains(t, err, "too many places to search")
}
