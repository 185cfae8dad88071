package firewall

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"syscall"

	"github.com/google/nftables"
)

// elementsPerMessage keeps a list of elements within the 64 KiB of a netlink attribute.
const elementsPerMessage = 256

var setNames = []string{portsMap, anyPortsMap, peersSet, allocationsSet, masqueradedSet, proxiedSet, hairpinSet}

// table is the client's table in the kernel.
type table struct {
	name   string
	socket socket
	// generation is the kernel's count of transactions as last known. foreign is set once that included others'.
	generation uint32
	foreign    bool
	// rules is how the kernel listed the chains after they were written. It is nil if that is not known.
	rules *listing
}

type listing struct {
	flags  uint32
	chains []*nftables.Chain
	rules  [][]*nftables.Rule
}

func (t *table) id() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: t.name}
}

func (v family) setName(set string) string { return fmt.Sprint(set, "_v", uint8(v)) }

func (t *table) set(name string, v family) *nftables.Set {
	address := nftables.TypeIPAddr
	if v == ipv6 {
		address = nftables.TypeIP6Addr
	}
	set := &nftables.Set{Table: t.id(), Name: v.setName(name), KeyType: address}
	switch name {
	case portsMap:
		set.KeyType = nftables.MustConcatSetType(address, nftables.TypeInetProto, nftables.TypeInetService)
	case anyPortsMap:
		set.KeyType = nftables.MustConcatSetType(nftables.TypeInetProto, nftables.TypeInetService)
	case hairpinSet:
		set.KeyType = nftables.MustConcatSetType(address, address)
	}
	if name == portsMap || name == anyPortsMap {
		set.IsMap = true
		set.DataType = nftables.MustConcatSetType(address, nftables.TypeInetService)
	}
	return set
}

// replace writes the whole table. No packet sees it half-written, and tracked connections are not affected.
func (t *table) replace(s shape, elements []element) error {
	t.rules = nil
	err := t.commit(func(conn *nftables.Conn) error {
		conn.AddTable(t.id()) // so that there is one to delete
		conn.DelTable(t.id())
		conn.AddTable(t.id())
		for i, name := range setNames {
			for j, v := range families {
				set := t.set(name, v)
				set.ID = uint32(1 + i*len(families) + j) // The library's own counter is not safe for concurrent use.
				if err := conn.AddSet(set, nil); err != nil {
					return err
				}
			}
		}
		for _, c := range s.chains() {
			t.addChain(conn, c)
		}
		return t.forEachBatch(elements, conn.SetAddElements)
	})
	if err != nil {
		return err
	}
	listed, errList := t.list()
	after, errAfter := t.socket.generation()
	// If others wrote meanwhile, the listing may not be of these rules. The next check then writes them again.
	if errList == nil && errAfter == nil && after == t.generation {
		t.rules = listed
	}
	return nil
}

func (t *table) addChain(conn *nftables.Conn, c chain) {
	added := &nftables.Chain{Table: t.id(), Name: c.name, Type: c.kind, Hooknum: c.hook}
	if c.hook != nil {
		added.Priority = &c.priority
	}
	conn.AddChain(added)
	for _, r := range c.rules {
		conn.AddRule(&nftables.Rule{Table: t.id(), Chain: added, Exprs: r})
	}
}

// update removes some elements and adds others.
func (t *table) update(removed, added []element) error {
	if len(removed)+len(added) == 0 {
		return nil
	}
	keys := make([]element, len(removed))
	for i, e := range removed {
		keys[i].slot = e.slot
	}
	return t.commit(func(conn *nftables.Conn) error {
		return errors.Join(t.forEachBatch(keys, conn.SetDeleteElements), t.forEachBatch(added, conn.SetAddElements))
	})
}

func (t *table) commit(queue func(*nftables.Conn) error) error {
	t.catchUp()
	err := t.socket.use(func(conn *nftables.Conn) error {
		if err := queue(conn); err != nil {
			return err
		}
		return conn.Flush()
	})
	if err == nil {
		t.generation++
	}
	// The library joins one error for each message of the transaction, and the first is the cause.
	if cause, ok := errors.AsType[syscall.Errno](err); ok {
		return cause
	}
	return err
}

func (t *table) forEachBatch(elements []element, queue func(*nftables.Set, []nftables.SetElement) error) error {
	bySet := map[slot][]nftables.SetElement{}
	for _, e := range elements {
		set := slot{set: e.set, family: e.family}
		bySet[set] = append(bySet[set], nftables.SetElement{Key: []byte(e.key), Val: []byte(e.value), Comment: e.comment})
	}
	for set, all := range bySet {
		for batch := range slices.Chunk(all, elementsPerMessage) {
			if err := queue(t.set(set.set, set.family), batch); err != nil {
				return err
			}
		}
	}
	return nil
}

// changedByOthers reports whether anyone else has changed any table since the last call. It costs one system call.
func (t *table) changedByOthers() bool {
	t.catchUp()
	changed := t.foreign
	t.foreign = false
	return changed
}

func (t *table) catchUp() {
	now, err := t.socket.generation()
	t.foreign = t.foreign || err != nil || now != t.generation
	t.generation = now
}

func (t *table) rulesIntact() bool {
	listed, err := t.list()
	return err == nil && reflect.DeepEqual(listed, t.rules)
}

func (t *table) list() (*listing, error) {
	var l listing
	return &l, t.socket.use(func(conn *nftables.Conn) error {
		own, err := conn.ListTableOfFamily(t.name, nftables.TableFamilyINet)
		if err != nil {
			return err
		}
		l.flags = own.Flags
		chains, err := conn.ListChainsOfTableFamily(nftables.TableFamilyINet)
		if err != nil {
			return err
		}
		l.chains = slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return c.Table.Name != t.name })
		for _, c := range l.chains {
			rules, err := conn.GetRules(own, c)
			if err != nil {
				return err
			}
			l.rules = append(l.rules, rules)
		}
		return nil
	})
}

// elements returns what the kernel's sets hold.
func (t *table) elements() (found []element, err error) {
	err = t.socket.use(func(conn *nftables.Conn) error {
		for _, name := range setNames {
			for _, v := range families {
				listed, err := conn.GetSetElements(t.set(name, v))
				if err != nil {
					return err
				}
				for _, e := range listed {
					found = append(found, element{slot{name, v, string(e.Key)}, string(e.Val), e.Comment})
				}
			}
		}
		return nil
	})
	return found, err
}
