package firewall

import "github.com/google/nftables"

// counts reads what the kernel's table has dropped, which may be an earlier agent's table. One that is gone has no counts.
func (t *table) counts() tally {
	found := tally{}
	for _, s := range t.sets {
		if s.name != droppedInSet && s.name != droppedOutSet && s.name != strayedSet {
			continue
		}
		err := t.socket.use(func(conn *nftables.Conn) error {
			for _, v := range s.families() {
				listed, err := conn.GetSetElements(t.set(s, v))
				if err != nil {
					return err
				}
				for _, e := range listed {
					found.count(s.name, e)
				}
			}
			return nil
		})
		if err != nil {
			break
		}
	}
	return found
}

func (t tally) count(set string, e nftables.SetElement) {
	if e.Counter == nil {
		return
	}
	drops := t[e.Comment]
	if set == droppedInSet {
		drops.In += e.Counter.Packets
	} else {
		drops.Out += e.Counter.Packets
	}
	t[e.Comment] = drops
}
