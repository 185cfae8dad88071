package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/containernetworking/cni/libcni"

	"github.com/berth-scheduler/berth/internal/base/textfile"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Load reads the networks in dir, in the order of their file names. A file that
// cannot be used becomes a fault and affects no other. A missing dir is empty.
func Load(dir string) ([]*Network, []structs.NetworkFault, error) {
	paths, err := list(dir, ".conflist", ".conf", ".json")
	if err != nil {
		return nil, nil, err
	}
	var networks []*Network
	var faults []structs.NetworkFault
	for _, path := range paths {
		network, err := loadFile(path)
		if err == nil {
			if first := Find(networks, network.Name); first != nil {
				err = fmt.Errorf("%s already defines network %q: rename or remove one of them", first.Source, network.Name)
			}
		}
		if err != nil {
			faults = append(faults, structs.NetworkFault{File: path, Problem: err.Error()})
			continue
		}
		networks = append(networks, network)
	}
	return networks, faults, nil
}

// Find returns the network with the given name, or nil.
func Find(networks []*Network, name string) *Network {
	for _, network := range networks {
		if network.Name == name {
			return network
		}
	}
	return nil
}

// Ignored reports whether a file name is hidden, or is an editor's or a package manager's spare copy.
func Ignored(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasSuffix(name, "~") ||
		strings.HasPrefix(filepath.Ext(name), ".dpkg-")
}

func list(dir string, extensions ...string) ([]string, error) {
	paths, err := libcni.ConfFiles(dir, extensions)
	return slices.DeleteFunc(paths, func(path string) bool { return Ignored(filepath.Base(path)) }), err
}

func loadFile(path string) (*Network, error) {
	text, fields, err := read(path)
	if err != nil {
		return nil, err
	}
	// The content decides between a list and a single plugin, whatever the extension.
	single := fields["plugins"] == nil && fields["type"] != nil
	if single {
		text, err = wrapPlugin(text)
		if err != nil {
			return nil, err
		}
	}
	network, err := Parse(text)
	if err != nil {
		return nil, err
	}
	network.Source = path
	if !single && !network.LoadOnlyInlinedPlugins {
		if err := network.appendPlugins(filepath.Join(filepath.Dir(path), network.Name)); err != nil {
			return nil, err
		}
	}
	if len(network.Plugins) == 0 {
		return nil, errors.New(`the file names no plugin: add a "plugins" list`)
	}
	return network, nil
}

func read(path string) ([]byte, map[string]json.RawMessage, error) {
	// Opening a pipe would block.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, nil, errors.New("it is not a regular file: remove it")
	}
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, errors.New("it leads to a file that does not exist: fix or remove the link")
	}
	if err != nil {
		return nil, nil, err
	}
	fields, err := object(text)
	return text, fields, err
}

// wrapPlugin turns a single plugin's file into a list of one.
func wrapPlugin(text []byte) ([]byte, error) {
	plugin, err := libcni.NetworkPluginConfFromBytes(text)
	if err != nil {
		return nil, err
	}
	return (&Network{NetworkConfigList: &libcni.NetworkConfigList{
		Name:       plugin.Network.Name,
		CNIVersion: plugin.Network.CNIVersion,
		Plugins:    []*libcni.PluginConfig{plugin},
	}}).JSON()
}

// appendPlugins adds the plugins that CNI 1.1 lets a network keep in a directory of its name.
func (n *Network) appendPlugins(dir string) error {
	paths, err := list(dir, ".conf")
	if err != nil && !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	for _, path := range paths {
		plugin, err := n.readPlugin(path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		n.Plugins = append(n.Plugins, plugin)
	}
	return nil
}

// readPlugin reads a plugin as if it were inlined. That is stricter, and is how an allocation's record keeps it.
func (n *Network) readPlugin(path string) (*libcni.PluginConfig, error) {
	text, _, err := read(path)
	if err != nil {
		return nil, err
	}
	list, err := parseList(fmt.Appendf(nil, `{"name": %q, "plugins": [%s]}`, n.Name, text))
	if err != nil {
		return nil, err
	}
	return list.Plugins[0], nil
}
