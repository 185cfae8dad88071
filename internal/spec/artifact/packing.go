package artifact

import (
	"fmt"
	"strconv"
	"strings"
)

// Values of Packing's fields.
const (
	Tar   = "tar"
	Zip   = "zip"
	Gzip  = "gz"
	Bzip2 = "bz2"
	XZ    = "xz"
	Zstd  = "zst"
)

// Packing says how to unpack a download. Either field may be empty.
type Packing struct{ Compression, Archive string }

// packings has the longer of two extensions first.
var packings = []struct {
	extension string
	Packing
}{
	{"tar.gz", Packing{Gzip, Tar}}, {"tgz", Packing{Gzip, Tar}}, {"gz", Packing{Gzip, ""}},
	{"tar.bz2", Packing{Bzip2, Tar}}, {"tbz2", Packing{Bzip2, Tar}}, {"bz2", Packing{Bzip2, ""}},
	{"tar.xz", Packing{XZ, Tar}}, {"txz", Packing{XZ, Tar}}, {"xz", Packing{XZ, ""}},
	{"tar.zst", Packing{Zstd, Tar}}, {"tzst", Packing{Zstd, Tar}}, {"zst", Packing{Zstd, ""}},
	{"tar", Packing{"", Tar}}, {"zip", Packing{"", Zip}},
}

// choosePacking goes by the archive option, or else by a file's name. It also
// returns the name of the unpacked file.
func choosePacking(name, option string) (Packing, string, error) {
	unpack, notBool := strconv.ParseBool(option)
	if notBool == nil && !unpack {
		return Packing{}, name, nil
	}
	byName := option == "" || unpack
	for _, p := range packings {
		if stem, found := strings.CutSuffix(name, "."+p.extension); byName && found || option == p.extension {
			return p.Packing, stem, nil
		}
	}
	if byName {
		return Packing{}, name, nil
	}
	const examples = "tar.gz, tar.bz2, tar.xz, tar.zst, gz or zip"
	return Packing{}, "", fmt.Errorf("archive must be false or a format such as %s, not %q", examples, option)
}
