package treecopy

import (
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

func TestCopyKeepsExtendedAttributes(t *testing.T) {
	const (
		// user::r--, user:1234:r--, group::---, mask::r--, other::---
		readOnlyACL = "02000000" + "01000400ffffffff" + "02000400d2040000" + "04000000ffffffff" + "10000400ffffffff" + "20000000ffffffff"
		// user::rwx, user:1234:rwx, group::---, mask::rwx, other::---
		openACL = "02000000" + "01000700ffffffff" + "02000700d2040000" + "04000000ffffffff" + "10000700ffffffff" + "20000000ffffffff"
		// cap_net_bind_service=ep
		capability = "01000002" + "00040000" + "00000000" + "00000000" + "00000000"
	)
	set := func(path, name, hexValue string) {
		value, err := hex.DecodeString(hexValue)
		must.NoError(t, err)
		err = unix.Setxattr(path, name, value, 0)
		if errors.Is(err, errors.ErrUnsupported) {
			t.Skipf("the file system has no attribute %s", name)
		}
		must.NoError(t, err)
	}
	type attribute struct{ path, name, value string }
	attributes := []attribute{
		{"alloc/data/big", "user.checksum", "00ff"},
		{"alloc/data/big", "user.empty", ""},
		{"alloc/data/big", "system.posix_acl_access", readOnlyACL},
		{"alloc/data/deep", "system.posix_acl_default", openACL},
	}
	if os.Geteuid() == 0 {
		attributes = append(attributes, attribute{"alloc/data/big", "security.capability", capability})
	}
	from, to := sample(t), t.TempDir()
	for _, a := range attributes {
		set(filepath.Join(from, a.path), a.name, a.value)
	}
	set(to, "system.posix_acl_default", openACL)

	r, _, err := attempt(t, from, to, intact)
	must.NoError(t, err)
	must.Eq(t, describe(t, from), describe(t, r.Files()))
	value := make([]byte, 100)
	for _, a := range attributes {
		size, err := unix.Getxattr(filepath.Join(r.Files(), a.path), a.name, value)
		must.NoError(t, err, must.Sprint(a.name))
		must.Eq(t, a.value, hex.EncodeToString(value[:size]))
	}
	_, err = unix.Getxattr(filepath.Join(r.Files(), "t/local/sparse"), "system.posix_acl_access", value)
	must.ErrorIs(t, err, unix.ENODATA, must.Sprint("the copy inherited an ACL"))
}
