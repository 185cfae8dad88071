package artifact

import (
	"crypto"
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

const emptyMD5 = "d41d8cd98f00b204e9800998ecf8427e"

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"https://a.example/x/app.jar":                             "https://a.example/x/app.jar app.jar",
		"https://a.example/app.tar.gz//app-1/bin?k=v":             "https://a.example/app.tar.gz?k=v //app-1/bin app gz tar",
		"https://a.example/app.tgz?archive=false":                 "https://a.example/app.tgz app.tgz",
		"http::https://a.example/get?z=%2F+&archive=zip&a=1":      "https://a.example/get?z=%2F+&a=1 get zip",
		"https://a.example/a.zst?filename=b&checksum=" + emptyMD5: "https://a.example/a.zst b zst MD5",
		"git::https://a.example/r.git//deep/dir/?ref=v1&depth=1":  "git https://a.example/r.git //deep/dir v1 1",
		"git@a.example:team/r.git?ref=main":                       "git ssh://git@a.example/team/r.git main",
		"git::deploy@a.example:team/r.git//conf":                  "git ssh://deploy@a.example/team/r.git //conf",
		"git::ssh://git@a.example:2222/r":                         "git ssh://git@a.example:2222/r",
		"github.com/team/r":                                       "git https://github.com/team/r.git",
		"github.com/team/r/conf?ref=v2":                           "git https://github.com/team/r.git //conf v2",
	} {
		s, err := Parse(text, nil)
		must.NoError(t, err, must.Sprint(text))
		parts := []string{s.URL.String()}
		if s.Git {
			parts = append([]string{"git"}, parts...)
		}
		if s.Subdir != "" {
			parts = append(parts, "//"+s.Subdir)
		}
		parts = append(parts, s.Filename, s.Packing.Compression, s.Packing.Archive, s.Ref)
		if s.Depth > 0 {
			parts = append(parts, fmt.Sprint(s.Depth))
		}
		if s.Checksum.Sum != nil {
			parts = append(parts, s.Checksum.Hash.String())
		}
		must.Eq(t, want, strings.Join(strings.Fields(strings.Join(parts, " ")), " "))
	}
}

func TestOptionsAreParameters(t *testing.T) {
	s, err := Parse("https://me:pw@a.example/a?x=1&y=1", map[string]string{"checksum": "md5:" + emptyMD5, "archive": "tar.xz", "y": "a b"})
	must.NoError(t, err)
	must.Eq(t, "x=1&y=a+b", s.URL.RawQuery)
	must.Eq(t, Packing{XZ, Tar}, s.Packing)
	must.Eq(t, crypto.MD5, s.Checksum.Hash)
	must.Eq(t, "https://a.example/a", s.String())
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"s3::https://a.example/b/k":                         "from s3 are not supported",
		"bucket.s3.amazonaws.com/key":                       "from s3 are not supported",
		"gcs::https://a.example/k":                          "from gcs are not supported",
		"hg::https://a.example/r":                           "from hg are not supported",
		"file:///srv/app":                                   "from file are not supported",
		"/srv/app":                                          "names no scheme",
		"git::file:///srv/repo":                             "must be a URL with a host",
		"git::/srv/repo":                                    "must be a URL with a host",
		"git::https://a.example/r?ref=--help":               "ref must be",
		"git::https://a.example/r?depth=x":                  "depth must be",
		"git::https://a.example/r//../up":                   "leads out",
		"https://a.example/a?filename=../b":                 "leads out",
		"https://a.example/a?archive=rar":                   "archive must be",
		"https://a.example/a//b":                            "not an archive",
		"https://a.example/a?checksum=sha256:" + emptyMD5:   "of that length",
		"https://a.example/a?checksum=file:/srv/sums":       "http or https URL",
		"git::https://a.example/r?checksum=md5:" + emptyMD5: "name a commit",
	} {
		_, err := Parse(text, nil)
		must.ErrorContains(t, err, want, must.Sprint(text))
	}
}

func TestFindChecksum(t *testing.T) {
	other := strings.Repeat("0", len(emptyMD5))
	for _, list := range []string{other + "  b\n" + emptyMD5 + " *./a\n", "MD5 (b) = " + other + "\nMD5 (a) = " + emptyMD5, "\ufeff" + strings.ToUpper(emptyMD5) + "\r\n"} {
		found, err := FindChecksum(list, "a")
		must.NoError(t, err)
		must.Eq(t, emptyMD5, fmt.Sprintf("%x", found.Sum))
	}
	_, err := FindChecksum(other+"  b\n", "a")
	must.ErrorContains(t, err, `none for "a"`)
}
