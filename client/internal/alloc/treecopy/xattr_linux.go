package treecopy

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// isCopied reports whether an attribute belongs to the file. Labels such as SELinux's belong to the node.
func isCopied(name string) bool {
	return strings.HasPrefix(name, "user.") || isACL(name) || needsRoot(name)
}

func isACL(name string) bool { return strings.HasPrefix(name, "system.posix_acl_") }

func needsRoot(name string) bool {
	return name == "security.capability" || strings.HasPrefix(name, "trusted.")
}

// pathAt stands in for the *xattrat calls, which came only with Linux 6.13.
func pathAt(dir int, base string) string { return fmt.Sprintf("/proc/self/fd/%d/%s", dir, base) }

// readSized makes a call twice: for the size of its answer, and for the answer.
func readSized(call func([]byte) (int, error)) ([]byte, error) {
	size, err := call(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	answer := make([]byte, size)
	size, err = call(answer)
	if err != nil {
		return nil, err
	}
	return answer[:size], nil
}

// xattrNames returns the sorted names of a file's attributes that are copied.
func xattrNames(path string) ([]string, error) {
	list, err := readSized(func(into []byte) (int, error) { return unix.Llistxattr(path, into) })
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, fmt.Errorf("list the extended attributes: %w", err)
	}
	names := slices.DeleteFunc(strings.Split(string(list), "\x00"), func(name string) bool { return !isCopied(name) })
	slices.Sort(names)
	return names, nil
}

func readXattrs(dir int, base string) ([]xattr, error) {
	path := pathAt(dir, base)
	names, err := xattrNames(path)
	if err != nil {
		return nil, err
	}
	var all []xattr
	for _, name := range names {
		value, err := readSized(func(into []byte) (int, error) { return unix.Lgetxattr(path, name, into) })
		if err != nil {
			return nil, fmt.Errorf("read the extended attribute %q: %w", name, err)
		}
		all = append(all, xattr{Name: []byte(name), Value: value})
	}
	return all, nil
}

// writeXattrs also removes the ACLs that a new file has inherited from its directory.
func writeXattrs(dir int, base string, wanted []xattr) error {
	path := pathAt(dir, base)
	present, err := xattrNames(path)
	if err != nil {
		return err
	}
	for _, name := range present {
		if err := unix.Lremovexattr(path, name); err != nil {
			return fmt.Errorf("remove the extended attribute %q: %w", name, err)
		}
	}
	// An ACL sets the mode, too, after which the owner may not be able to set the others.
	for _, acls := range []bool{false, true} {
		for _, attribute := range wanted {
			name := string(attribute.Name)
			if isACL(name) != acls || !isCopied(name) || needsRoot(name) && os.Geteuid() != 0 {
				continue
			}
			if err := unix.Lsetxattr(path, name, attribute.Value, 0); err != nil {
				return fmt.Errorf("set the extended attribute %q: %w", name, err)
			}
		}
	}
	return nil
}
