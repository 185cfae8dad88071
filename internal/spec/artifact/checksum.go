package artifact

import (
	"crypto"
	_ "crypto/md5" // each registers its hash
	_ "crypto/sha1"
	_ "crypto/sha256"
	_ "crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
)

// Checksum is what a download must hash to. The zero value asks for nothing.
type Checksum struct {
	Hash crypto.Hash
	Sum  []byte
	// List is where to find the two instead.
	List *url.URL
}

var hashes = map[string]crypto.Hash{"md5": crypto.MD5, "sha1": crypto.SHA1, "sha256": crypto.SHA256, "sha512": crypto.SHA512}

// parseChecksum reads TYPE:HEX, HEX alone, or file:URL.
func parseChecksum(text string) (Checksum, error) {
	if text == "" {
		return Checksum{}, nil
	}
	kind, value, typed := strings.Cut(text, ":")
	if !typed {
		kind = ""
		value = text
	}
	if kind == "file" {
		list, err := url.Parse(value)
		if err != nil || list.Scheme != "http" && list.Scheme != "https" {
			return Checksum{}, errors.New("a checksum of type file must be an http or https URL")
		}
		return Checksum{List: list}, nil
	}
	sum, err := hex.DecodeString(value)
	for name, hash := range hashes {
		if err == nil && len(sum) == hash.Size() && (kind == "" || strings.EqualFold(kind, name)) {
			return Checksum{Hash: hash, Sum: sum}, nil
		}
	}
	const form = "md5, sha1, sha256 or sha512, a colon, and a sum of that length in hexadecimal"
	return Checksum{}, fmt.Errorf("the checksum %q is not %s", text, form)
}

// bsdLine is SHA256 (NAME) = HEX.
var bsdLine = regexp.MustCompile(`^\w+ \((.+)\) = (\w+)$`)

// FindChecksum looks for a file in the output of sha256sum or its like.
func FindChecksum(list, name string) (Checksum, error) {
	for line := range strings.Lines(strings.TrimPrefix(list, "\ufeff")) {
		line = strings.TrimSpace(line)
		sum, listed, _ := strings.Cut(line, " ")
		if match := bsdLine.FindStringSubmatch(line); match != nil {
			listed = match[1]
			sum = match[2]
		}
		listed = strings.TrimLeft(listed, " *")
		if sum != "" && (listed == "" || path.Base(listed) == name) {
			if found, err := parseChecksum(sum); err == nil && found.List == nil {
				return found, nil
			}
		}
	}
	return Checksum{}, fmt.Errorf("the list of checksums has none for %q", name)
}
