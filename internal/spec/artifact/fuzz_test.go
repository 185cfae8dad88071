package artifact

import (
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func FuzzParse(f *testing.F) {
	sum := strings.Repeat("0f", 16)
	f.Add("https://u:p@a.example/b.tar.gz//c-*?archive=zip&sig=a%2Fb&filename=d/e", "checksum", "md5:"+sum)
	f.Add("http://a.example/b?checksum=file:https://a.example/SUMS&x=1", "x", "2")
	f.Add("git::ssh://git@a.example/b.git//c?ref=v1&depth=1", "sshkey", "a2V5")
	f.Add("git@a.example:b/c.git", "depth", "99999999999999999999")
	f.Add("github.com/a/b/c//../..", "", "")
	f.Add("http://a.example/b?%61rchive=false", "", "")
	f.Fuzz(func(t *testing.T, text, option, value string) {
		s, err := Parse(text, map[string]string{option: value})
		if err != nil {
			return
		}
		must.SliceContains(t, []string{"http", "https", "ssh", "git"}, s.URL.Scheme)
		must.False(t, s.URL.Hostname() == "" || strings.HasPrefix(s.URL.Host, "-") || strings.HasPrefix(s.Ref, "-") || s.Depth < 0)
		for _, name := range []string{s.Subdir, s.Filename} {
			must.True(t, name == "" || filepath.IsLocal(name), must.Sprint(name))
		}
		for _, own := range []string{"archive", "checksum", "filename"} {
			must.False(t, s.URL.Query().Has(own), must.Sprint(own))
		}
		if s.Checksum.Sum != nil {
			must.Len(t, s.Checksum.Hash.Size(), s.Checksum.Sum)
		}
		shown, err := url.Parse(s.String())
		must.NoError(t, err)
		must.True(t, shown.User == nil && shown.RawQuery == "" && shown.Host == s.URL.Host)
	})
}

func FuzzFindChecksum(f *testing.F) {
	sum := strings.Repeat("0f", 16)
	f.Add("\ufeff"+sum+" *d/a\r\nMD5 (b) = "+sum+"\nfile:http://a.example b\n", "b")
	f.Fuzz(func(t *testing.T, list, name string) {
		if found, err := FindChecksum(list, name); err == nil {
			must.Nil(t, found.List)
			must.Len(t, found.Hash.Size(), found.Sum)
			must.StrContains(t, strings.ToLower(list), fmt.Sprintf("%x", found.Sum))
		}
	})
}

// Going through the URL once for each option would take many minutes.
func TestManyOptions(t *testing.T) {
	options := map[string]string{}
	for i := range 50_000 {
		options[fmt.Sprint("o", i)] = "1"
	}
	s, err := Parse("http://a.example/b?"+strings.Repeat("a=1&", 250_000), options)
	must.NoError(t, err)
	must.Eq(t, 300_000, strings.Count(s.URL.RawQuery, "=1"))
}
