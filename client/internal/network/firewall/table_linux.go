package firewall

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// elementsPerMessage keeps a list of elements within the 64 KiB of a netlink attribute.
const elementsPerMessage = 256

// part is one feature's chains and sets, whose names no other has. It is a plain value, since it is compared.
type part interface {
	sets() []set
	// chains returns each before those that jump to it.
	chains() []chain
}

// set describes a set or a map, of which the table has one for each family.
type set struct {
	name string
	// key and value are concatenations, in which anyAddress stands for the family's. Only a map has a value.
	// With nftables.TypeVerdict, an element's value names the chain to jump to. The kernel checks the whole table for each such element.
	key, value []nftables.SetDatatype
	// ranges needs a key of several fields. The kernel copies such a set for each transaction that changes it.
	ranges bool
	// counted gives each element a count of the packets that matched it.
	counted bool
	// once is for a set that serves both families. Its elements have noFamily.
	once bool
}

func (s set) families() []family {
	if s.once {
		return []family{noFamily}
	}
	return families
}

var anyAddress = nftables.SetDatatype{Name: "address"}

func fields(types ...nftables.SetDatatype) []nftables.SetDatatype { return types }

// table is one of the client's tables in the kernel.
type table struct {
	name string
	// onBridges is set for a table of the bridge family, in place of inet.
	onBridges bool
	// sibling is the client's other table in the same namespace, to which this one's writes are not foreign.
	sibling *table
	// earlier has the drops that were counted before the table was last written whole.
	earlier tally
	socket  socket
	// sets are those of the last write.
	sets []set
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
	if t.onBridges {
		return &nftables.Table{Family: nftables.TableFamilyBridge, Name: t.name}
	}
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: t.name}
}

func (t *table) exists() bool {
	return t.socket.use(func(conn *nftables.Conn) error {
		_, err := conn.ListTableOfFamily(t.name, t.id().Family)
		return err
	}) == nil
}

func (v family) setName(set string) string {
	if v == noFamily {
		return set
	}
	return fmt.Sprint(set, "_v", uint8(v))
}

func (v family) concat(types []nftables.SetDatatype) nftables.SetDatatype {
	types = slices.Clone(types)
	for i := range types {
		if types[i] == anyAddress {
			types[i] = map[family]nftables.SetDatatype{ipv4: nftables.TypeIPAddr, ipv6: nftables.TypeIP6Addr}[v]
		}
	}
	if len(types) == 1 {
		return types[0]
	}
	return nftables.MustConcatSetType(types...)
}

func (s set) jumps() bool { return len(s.value) == 1 && s.value[0] == nftables.TypeVerdict }

func (t *table) set(s set, v family) *nftables.Set {
	made := &nftables.Set{
		Table: t.id(), Name: v.setName(s.name), KeyType: v.concat(s.key),
		Interval: s.ranges, Concatenation: s.ranges, Counter: s.counted,
	}
	if made.KeyType == nftables.TypeIFName {
		made.KeyByteOrder = binaryutil.NativeEndian // Otherwise nft prints names backwards.
	}
	if len(s.value) > 0 {
		made.IsMap, made.DataType = true, v.concat(s.value)
	}
	return made
}

// enter makes the table that of another network namespace.
func (t *table) enter(namespace string) { t.socket.namespace = namespace }

func (t *table) close() { t.socket.close() }

// replace writes the whole table, or none without parts. No packet sees it half-written, and tracked connections are not affected.
func (t *table) replace(parts []part, elements []element) error {
	t.rules, t.sets = nil, nil
	var chains []chain
	for _, p := range parts {
		t.sets = append(t.sets, p.sets()...)
		chains = append(chains, p.chains()...)
	}
	counted := t.counts()
	err := t.commit(func(conn *nftables.Conn) error {
		conn.AddTable(t.id()) // so that there is one to delete
		conn.DelTable(t.id())
		if len(parts) == 0 {
			return nil
		}
		conn.AddTable(t.id())
		for i, s := range t.sets {
			for j, v := range s.families() {
				made := t.set(s, v)
				made.ID = uint32(1 + i*len(families) + j) // The library's own counter is not safe for concurrent use.
				if err := conn.AddSet(made, nil); err != nil {
					return err
				}
			}
		}
		for _, c := range chains {
			t.addChain(conn, c)
		}
		return t.forEachBatch(elements, conn.SetAddElements)
	})
	if err != nil || len(parts) == 0 {
		return err
	}
	counted.add(t.earlier)
	t.earlier = counted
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
		if t.sibling != nil && t.sibling.generation == t.generation {
			t.sibling.generation++
		}
		t.generation++
	}
	// The library joins one error for each message of the transaction, and the first is the cause.
	if cause, ok := errors.AsType[syscall.Errno](err); ok {
		return cause
	}
	return err
}

func (t *table) forEachBatch(elements []element, queue func(*nftables.Set, []nftables.SetElement) error) error {
	bySet := map[slot][]element{}
	for _, e := range elements {
		where := slot{set: e.set, family: e.family}
		bySet[where] = append(bySet[where], e)
	}
	for where, all := range bySet {
		i := slices.IndexFunc(t.sets, func(s set) bool { return s.name == where.set })
		if i < 0 {
			return fmt.Errorf("no part has the set %s", where.set)
		}
		for batch := range slices.Chunk(all, elementsPerMessage) {
			encoded := make([]nftables.SetElement, len(batch))
			for j, e := range batch {
				encoded[j] = t.sets[i].encode(e)
			}
			if err := queue(t.set(t.sets[i], where.family), encoded); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s set) encode(e element) nftables.SetElement {
	encoded := nftables.SetElement{Key: []byte(e.key), Val: []byte(e.value), Comment: e.comment}
	if s.ranges {
		half := len(e.key) / 2
		encoded.Key, encoded.KeyEnd = encoded.Key[:half], encoded.Key[half:]
	}
	if s.jumps() && e.value != "" {
		encoded.VerdictData = &expr.Verdict{Kind: expr.VerdictJump, Chain: e.value}
	}
	return encoded
}

func (s set) decode(v family, e nftables.SetElement) element {
	decoded := element{slot{s.name, v, string(e.Key) + string(e.KeyEnd)}, string(e.Val), e.Comment}
	if s.jumps() {
		attributes, _ := netlink.UnmarshalAttributes(e.Val) // What cannot be read differs from what is wanted.
		for _, a := range attributes {
			if a.Type == unix.NFTA_VERDICT_CHAIN {
				decoded.value = unix.ByteSliceToString(a.Data)
			}
		}
	}
	return decoded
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
		own, err := conn.ListTableOfFamily(t.name, t.id().Family)
		if err != nil {
			return err
		}
		l.flags = own.Flags
		chains, err := conn.ListChainsOfTableFamily(own.Family)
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
func (t *table) elements() ([]element, error) { return t.elementsOf(t.sets) }

func (t *table) elementsOf(sets []set) (found []element, err error) {
	err = t.socket.use(func(conn *nftables.Conn) error {
		for _, s := range sets {
			for _, v := range s.families() {
				listed, err := conn.GetSetElements(t.set(s, v))
				if err != nil {
					return err
				}
				for _, e := range listed {
					found = append(found, s.decode(v, e))
				}
			}
		}
		return nil
	})
	return found, err
}
