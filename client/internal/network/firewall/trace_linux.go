package firewall

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// ruleset follows a packet through other tables' rules, without sending one. What is not known of
// the packet, or not understood of a rule, may go either way, so only certain drops are reported.
type ruleset struct {
	conn   *nftables.Conn
	tables []*nftables.Table
	chains []*nftables.Chain
	// rules and sets are read when a packet first gets to them.
	rules map[named][]*nftables.Rule
	sets  map[named]*listedSet
}

// named identifies a chain or a set.
type named struct {
	family      nftables.TableFamily
	table, name string
}

type listedSet struct {
	*nftables.Set
	elements []nftables.SetElement
}

func readRuleset(conn *nftables.Conn) (*ruleset, error) {
	tables, err := conn.ListTables()
	if err != nil {
		return nil, err
	}
	chains, err := conn.ListChains()
	return &ruleset{conn, tables, chains, map[named][]*nftables.Rule{}, map[named]*listedSet{}}, err
}

// filtersOn returns the filter chains on a hook that are in force, and are no client's own.
func (r *ruleset) filtersOn(hook *nftables.ChainHook) (found []*nftables.Chain) {
	for _, c := range r.chains {
		if c.Hooknum == nil || *c.Hooknum != *hook || c.Type != nftables.ChainTypeFilter || familyNames[c.Table.Family] == "" {
			continue
		}
		dormant := slices.ContainsFunc(r.tables, func(t *nftables.Table) bool {
			// The library reads the flags in the host's byte order.
			flags := binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, t.Flags))
			return t.Name == c.Table.Name && t.Family == c.Table.Family && flags&unix.NFT_TABLE_F_DORMANT != 0
		})
		if !dormant && !strings.HasPrefix(c.Table.Name, tablePrefix) {
			found = append(found, c)
		}
	}
	return found
}

// fates is the set of what may become of a packet, but for being dropped.
type fates uint8

const (
	accepted fates = 1 << iota
	// returned is for a packet that leaves a chain without a verdict, and continued for one that goes to the next rule.
	returned
	continued
)

// drops reports whether a base chain drops every packet that fits the description.
func (r *ruleset) drops(base *nftables.Chain, p packet) bool {
	if base.Table.Family != nftables.TableFamilyINet && byte(base.Table.Family) != p.family.nfproto() {
		return false
	}
	t := trace{ruleset: r, table: base.Table, packet: p, known: map[string]fates{}}
	possible := t.chain(base.Name)
	if base.Policy != nil && *base.Policy == nftables.ChainPolicyDrop {
		possible &^= returned
	}
	return possible == 0
}

type trace struct {
	*ruleset
	table  *nftables.Table
	packet packet
	known  map[string]fates
}

func (t *trace) chain(name string) (possible fates) {
	if known, ok := t.known[name]; ok {
		return known
	}
	t.known[name] = accepted // in case the rules change, while they are read, so as to form a loop
	key := named{t.table.Family, t.table.Name, name}
	rules, ok := t.rules[key]
	if !ok {
		var err error
		rules, err = t.conn.GetRules(t.table, &nftables.Chain{Name: name})
		if err != nil {
			return accepted
		}
		t.rules[key] = rules
	}
	possible = continued
	for _, rule := range rules {
		if possible&continued != 0 {
			possible = possible&^continued | t.rule(rule.Exprs)
		}
	}
	if possible&continued != 0 {
		possible = possible&^continued | returned
	}
	t.known[name] = possible
	return possible
}

func (t *trace) rule(parts []expr.Any) (possible fates) {
	var regs registers
	for _, part := range parts {
		matched := yes
		switch e := part.(type) {
		case *expr.Verdict:
			return possible | t.verdict(*e)
		case *expr.Reject:
			return possible
		case *expr.Queue:
			return possible | accepted
		case *expr.Target:
			if e.Name == "REJECT" {
				return possible
			}
			if e.Name == "NFQUEUE" {
				return possible | accepted
			}
		case *expr.Lookup:
			var found []nftables.SetElement
			found, matched = t.lookup(e, &regs)
			if e.IsDestRegSet && e.DestRegister == unix.NFT_REG_VERDICT {
				return possible | t.verdictMap(found, matched)
			}
		default:
			matched = t.packet.evaluate(part, &regs)
		}
		if matched != yes {
			possible |= continued
		}
		if matched == no {
			return possible
		}
	}
	return possible | continued
}

func (t *trace) verdict(v expr.Verdict) fates {
	switch v.Kind {
	case expr.VerdictDrop:
		return 0
	case expr.VerdictReturn:
		return returned
	case expr.VerdictContinue, expr.VerdictBreak:
		return continued
	case expr.VerdictGoto:
		return t.chain(v.Chain)
	case expr.VerdictJump:
		possible := t.chain(v.Chain)
		if possible&returned != 0 {
			possible = possible&^returned | continued
		}
		return possible
	}
	return accepted
}

func (t *trace) verdictMap(found []nftables.SetElement, matched answer) (possible fates) {
	if matched != yes {
		possible = continued
	}
	if matched != no && len(found) == 0 {
		return possible | accepted
	}
	for _, element := range found {
		possible |= t.verdict(verdictOf(element))
	}
	return possible
}

// verdictOf decodes the value of a verdict map's element, which the library leaves as attributes.
func verdictOf(element nftables.SetElement) expr.Verdict {
	v := expr.Verdict{Kind: expr.VerdictAccept}
	attributes, err := netlink.NewAttributeDecoder(element.Val)
	if err != nil {
		return v
	}
	attributes.ByteOrder = binary.BigEndian
	for attributes.Next() {
		switch attributes.Type() {
		case unix.NFTA_VERDICT_CODE:
			v.Kind = expr.VerdictKind(attributes.Int32())
		case unix.NFTA_VERDICT_CHAIN:
			v.Chain = attributes.String()
		}
	}
	return v
}

// lookup also returns the elements that may match, if it can tell.
func (t *trace) lookup(e *expr.Lookup, regs *registers) (found []nftables.SetElement, matched answer) {
	defer regs.forget()
	set := t.set(e.SetName)
	if set == nil || set.Dynamic {
		return nil, maybe
	}
	if set.Interval {
		found, matched = regs.inIntervals(e.SourceRegister, set.elements)
		return found, matched.unless(e.Invert)
	}
	matched = no
	for _, element := range set.elements {
		if equal := regs.equal(e.SourceRegister, element.Key); equal != no {
			found = append(found, element)
			matched = max(matched, equal)
		}
	}
	return found, matched.unless(e.Invert)
}

// set returns nil for a set that cannot be read.
func (t *trace) set(name string) *listedSet {
	key := named{t.table.Family, t.table.Name, name}
	if set, ok := t.sets[key]; ok {
		return set
	}
	t.sets[key] = nil
	all, err := t.conn.GetSets(t.table)
	i := slices.IndexFunc(all, func(set *nftables.Set) bool { return set.Name == name })
	if err != nil || i < 0 {
		return nil
	}
	if elements, err := t.conn.GetSetElements(all[i]); err == nil {
		t.sets[key] = &listedSet{all[i], elements}
	}
	return t.sets[key]
}
