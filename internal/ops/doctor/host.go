package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Directory checks that the directory of a configuration key can be written, or made.
func (r *Report) Directory(key, path string) {
	r.Check(key, writable(key, path), Failure, path+" can be written")
}

func writable(key, path string) error {
	info, err := os.Stat(path)
	switch parent := filepath.Dir(path); {
	case (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)) && parent != path:
		return writable(key, parent)
	case err == nil && !info.IsDir():
		return fmt.Errorf("%s is not a directory: move it away, or change %s", path, key)
	case err == nil && unix.Access(path, unix.W_OK|unix.X_OK) == nil:
		return nil
	}
	return fmt.Errorf("this user cannot write in %s: run as the agent's user, or change %s", path, key)
}

// Port checks that the agent could listen on an address, which ports.name sets.
func (r *Report) Port(name string, address netip.AddrPort) {
	listener, err := net.Listen("tcp", address.String())
	switch check := name + " port"; {
	case err == nil:
		listener.Close()
		r.Addf(check, OK, "%s is free", address)
	case errors.Is(err, syscall.EADDRINUSE):
		r.Addf(check, Warning, "%s is in use: unless that is this agent, stop what has it, or change ports.%s", address, name)
	default:
		r.Addf(check, Failure, "%v: set bind_addr to an address of this host, or change ports.%s", err, name)
	}
}
