package firewall

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// insideTable names the table in an allocation's network namespace.
const insideTable = "berth"

// inside is the table in one allocation's namespace. It exists only while a feature has a part in it.
type inside struct {
	rulebook
	// marker is a file that exists while the table may, so that the next agent knows of it without asking the kernel.
	marker string
	exists bool
	// failed is set while writes fail.
	failed bool
}

// Enter tells of an allocation's network namespace, and writes the rules that wait for it.
func (f *Firewall) Enter(allocID, namespace string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	in := f.insideOf(allocID)
	in.table.close()
	in.table.enter(namespace)
	in.applied = nil
	in.marker = filepath.Join(filepath.Dir(namespace), "has-table")
	_, err := os.Stat(in.marker)
	in.exists = err == nil
	return f.writeInside(allocID)
}

// Leave lets go of an allocation's namespace. What features have put in its table stays theirs to remove.
func (f *Firewall) Leave(allocID string) {
	f.mu.Lock()
	f.enforcer.detach(allocID)
	in := f.insides[allocID]
	if in == nil {
		f.mu.Unlock()
		return
	}
	old := in.table
	in.table = table{name: insideTable}
	in.marker, in.exists = "", false
	f.prune(allocID)
	f.mu.Unlock()
	old.close() // That waits for the kernel.
}

func (f *Firewall) insideOf(allocID string) *inside {
	if f.insides[allocID] == nil {
		f.insides[allocID] = &inside{rulebook: newRulebook(table{name: insideTable})}
	}
	return f.insides[allocID]
}

func (f *Firewall) prune(allocID string) {
	if in := f.insides[allocID]; in != nil && in.marker == "" && len(in.parts) == 0 {
		delete(f.insides, allocID)
	}
}

// editInside is edit for the table in an allocation's namespace. Before Enter, it only keeps the change.
func (f *Firewall) editInside(allocID string, change func(*rulebook)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.insideOf(allocID).rulebook)
	defer f.prune(allocID)
	return f.writeInside(allocID)
}

func (f *Firewall) writeInside(allocID string) error {
	in := f.insides[allocID]
	if f.resuming || in == nil || in.marker == "" {
		return nil
	}
	err := in.write()
	in.failed = err != nil
	if err != nil {
		return fmt.Errorf("cannot write the nftables table in the namespace of allocation %s: %w", allocID, err)
	}
	return nil
}

func (in *inside) write() error {
	if len(in.parts) == 0 {
		return in.remove()
	}
	if !in.exists {
		if err := os.WriteFile(in.marker, nil, 0o600); err != nil {
			return err
		}
		in.exists = true
	}
	if _, ok := in.patch(); ok {
		return nil
	}
	return in.replace()
}

func (in *inside) remove() error {
	if !in.exists {
		return nil
	}
	if err := in.replace(); err != nil {
		return err
	}
	in.exists = false
	if err := os.Remove(in.marker); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// checkInsides repairs the tables in allocations' namespaces. One that is sound costs a system call.
func (f *Firewall) checkInsides() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for allocID, in := range f.insides {
		if in.exists {
			if _, damaged := in.inspect(); damaged {
				f.log.Warn("the table in an allocation's namespace was changed by something else; restoring it", "alloc_id", allocID)
			}
		}
		known := in.failed
		if err := f.writeInside(allocID); err != nil && !known {
			f.log.Error("cannot restore an allocation's firewall; will try again", "error", err)
		}
	}
}
