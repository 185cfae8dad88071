package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/durable"
)

// lentAlias and a device's name make its alias while it is lent. The alias goes
// wherever the device does, so it is found even if the kernel hands it back under
// another name, as it does when a namespace ends.
const lentAlias = "berth-lent:"

// loan is the choice of a device for one allocation. It is saved before the device is touched.
type loan struct {
	Device string
	// MAC and Alias are restored, since a task may change them.
	MAC   string
	Alias string `json:",omitempty"`
}

// devices lends the node's listed interfaces to allocations.
type devices struct {
	mu    sync.Mutex
	names []string
	loans durable.Dir[loan] // by allocation
	log   hclog.Logger
	// complained has the problems that were last logged.
	complained []string
}

// SetDevices names the interfaces that may be lent. Call it before the first Up.
func (m *Manager) SetDevices(names []string) { m.devices.names = names }

// CountDevices returns how many of the devices are lent or could be, and what is wrong with the others.
func (m *Manager) CountDevices() (usable int, problems []string) {
	d := &m.devices
	d.mu.Lock()
	defer d.mu.Unlock()
	lent, free, problems := d.listDevices()
	if !slices.Equal(problems, d.complained) && len(problems) > 0 {
		d.log.Warn("some of the eni block's devices cannot be used", "problems", strings.Join(problems, "; "))
	}
	d.complained = problems
	return lent + len(free), problems
}

// listDevices also gives their names back to devices that have come home late.
func (d *devices) listDevices() (lent int, free []link, problems []string) {
	loans, errLoans := d.loans.LoadAll()
	links, errLinks := listLinks()
	if err := errors.Join(errLoans, errLinks); err != nil {
		return 0, nil, []string{err.Error()}
	}
	out := map[string]bool{}
	for _, l := range loans {
		out[l.Device] = true
	}
	lent = len(out) // Even one that is no longer listed: the servers count its holder.
	for _, name := range d.names {
		if out[name] {
			continue
		}
		if i := slices.IndexFunc(links, func(l link) bool { return l.alias == lentAlias+name }); i >= 0 {
			if err := restoreDevice(links[i].index, &loan{Device: name}); err == nil {
				links[i].name, links[i].alias, links[i].inUse = name, "", ""
			}
		}
		switch i := slices.IndexFunc(links, func(l link) bool { return l.name == name && !strings.HasPrefix(l.alias, lentAlias) }); {
		case i < 0:
			problems = append(problems, fmt.Sprintf("there is no interface %s: add it, or remove it from the eni block", name))
		case links[i].inUse != "":
			problem := fmt.Sprintf("interface %s %s: leave it unconfigured, or remove it from the eni block", name, links[i].inUse)
			problems = append(problems, problem)
		default:
			free = append(free, links[i])
		}
	}
	return lent, free, problems
}

// lend picks a free device for an allocation, and returns its index.
func (d *devices) lend(allocID string) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, free, problems := d.listDevices()
	if len(free) == 0 {
		return 0, errors.New(strings.Join(append([]string{"none of the eni block's devices is free"}, problems...), "; "))
	}
	device := free[0]
	if err := os.MkdirAll(d.loans.Path, 0o700); err != nil {
		return 0, err
	}
	if err := d.loans.Save(allocID, &loan{Device: device.name, MAC: device.mac, Alias: device.alias}); err != nil {
		return 0, err
	}
	return device.index, setAlias(device.index, lentAlias+device.name)
}

// takeBack returns the allocation's device to the host, down and under its own name.
// A device that is nowhere to be found is not waited for: listDevices notices its return.
func (d *devices) takeBack(a *Attachment, inside string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	lent, err := d.loans.Load(a.ContainerID)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	marked := func(l link) bool { return l.alias == lentAlias+lent.Device }
	if err := moveOut(a.NamespacePath, inside, marked, a.hostName()); err != nil {
		return err
	}
	links, err := listLinks()
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(links, func(l link) bool { return marked(l) || l.name == a.hostName() }); i >= 0 {
		if err := restoreDevice(links[i].index, lent); err != nil {
			// It is down and has no address, so the allocation need not wait for this.
			d.log.Warn("cannot restore a device that was lent", "device", lent.Device, "error", err)
		}
	}
	return d.loans.Remove(a.ContainerID)
}
