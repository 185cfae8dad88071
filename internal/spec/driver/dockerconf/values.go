package dockerconf

import (
	"cmp"
	_ "crypto/sha256" // for references with a digest
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"unicode"

	"github.com/distribution/reference"
)

// Image is a reference to an image.
type Image struct {
	// Name has a tag or a digest, and is as short as Docker shows it.
	Name     string
	Registry string
	// Moving is set for the tag "latest", which is pulled at every start.
	Moving bool
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (i *Image) UnmarshalText(text []byte) error {
	name := strings.TrimPrefix(string(text), "https://")
	if id := strings.TrimPrefix(name, "sha256:"); reference.IdentifierRegexp.FindString(id) == id && id != "" {
		*i = Image{Name: "sha256:" + id}
		return nil
	}
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return fmt.Errorf(`%w; write it like "redis:7" or "registry.example.com/team/app:1.2"`, err)
	}
	tagged, ok := named.(reference.Tagged)
	*i = Image{Name: reference.FamiliarString(named), Registry: reference.Domain(named), Moving: ok && tagged.Tag() == "latest"}
	return nil
}

// Volume is an entry of the volumes list.
type Volume struct {
	Source, Target string
	Options        []string
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (v *Volume) UnmarshalText(text []byte) error {
	parts := strings.Split(string(text), ":")
	if len(parts) < 2 || len(parts) > 3 || parts[0] == "" || !path.IsAbs(parts[1]) {
		return errors.New(`write "source:/path/in/container", and perhaps ":ro"`)
	}
	*v = Volume{Source: parts[0], Target: parts[1]}
	if len(parts) == 3 && parts[2] != "" {
		v.Options = strings.Split(parts[2], ",")
	}
	return nil
}

// HostGateway stands for the node in an ExtraHost.
const HostGateway = "host-gateway"

// ExtraHost is a line for /etc/hosts.
type ExtraHost struct{ Name, Address string }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *ExtraHost) UnmarshalText(text []byte) error {
	h.Name, h.Address, _ = strings.Cut(string(text), ":")
	_, err := netip.ParseAddr(h.Address)
	validAddress := err == nil || h.Address == HostGateway
	if h.Name == "" || strings.ContainsFunc(h.Name, unicode.IsControl) || !validAddress {
		return errors.New(`write "name:address", such as "db:10.0.0.5"`)
	}
	return nil
}

// MAC is a hardware address.
type MAC net.HardwareAddr

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *MAC) UnmarshalText(text []byte) error {
	address, err := net.ParseMAC(string(text))
	if err != nil {
		return errors.New(`write it like "02:42:ac:11:00:02"`)
	}
	*m = MAC(address)
	return nil
}

// Ulimit is a soft and a hard limit; -1 is none.
type Ulimit struct{ Soft, Hard int64 }

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *Ulimit) UnmarshalText(text []byte) error {
	soft, hard, _ := strings.Cut(string(text), ":")
	var softErr, hardErr error
	u.Soft, softErr = strconv.ParseInt(soft, 10, 64)
	u.Hard, hardErr = strconv.ParseInt(cmp.Or(hard, soft), 10, 64)
	if softErr != nil || hardErr != nil {
		return errors.New(`write one number, or "soft:hard"`)
	}
	return nil
}
