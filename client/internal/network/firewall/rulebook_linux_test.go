package firewall

import (
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/google/nftables"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

type samplePart struct{}

func (samplePart) sets() []set {
	return []set{
		{name: "spans", key: fields(anyAddress, nftables.TypeInetService), ranges: true},
		{name: "jumps", key: fields(anyAddress), value: fields(nftables.TypeVerdict)},
		{name: "counts", key: fields(anyAddress), counted: true},
	}
}

func (samplePart) chains() []chain { return []chain{{name: "sample", rules: []rule{drop}}} }

func addSample(r *rulebook) {
	low, high := bytesOf(netip.MustParseAddr("10.0.0.1")), bytesOf(netip.MustParseAddr("10.0.0.9"))
	r.use("sample", samplePart{})
	r.put("sample", "all", []element{
		{slot: slot{"spans", ipv4, low + portBytes(1) + high + portBytes(2)}},
		{slot: slot{"jumps", ipv4, low}, value: "sample"},
		{slot: slot{"counts", ipv4, low}},
	})
}

func removeSample(r *rulebook) {
	r.put("sample", "all", nil)
	r.use("sample", nil)
}

func TestPartOfTheHostsTable(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	f := newFirewall(t)
	f.Resume(false, nil)
	must.NoError(t, f.edit(addSample))
	must.Eq(t, "", sh(t, "nft list ruleset"), must.Sprint("the other features have yet to resume"))
	f.checkTable()
	listing := sh(t, listTable)
	must.StrContains(t, listing, "10.0.0.1-10.0.0.9 . 1-2")
	must.StrContains(t, listing, "10.0.0.1 : jump sample")
	must.True(t, f.intact())

	sh(t, "nft flush set inet berth-berth spans_v4")
	f.checkTable()
	must.Eq(t, listing, sh(t, listTable))
	must.NoError(t, f.edit(func(r *rulebook) { r.put("sample", "all", nil) }))
	must.True(t, f.intact())
	must.NoError(t, f.edit(removeSample))
	must.StrNotContains(t, sh(t, listTable), "sample")
}

// newNamespace returns the path of a network namespace.
func newNamespace(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "netns")
	sh(t, "touch "+path+" && unshare --net="+path+" ip link set lo up")
	t.Cleanup(func() { sh(t, "umount "+path) })
	return path
}

func TestTableInANamespace(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	f, namespace := newFirewall(t), newNamespace(t)
	nft := func(command string) string { return sh(t, "nsenter --net="+namespace+" nft "+command) }
	must.NoError(t, f.editInside("a", addSample))
	must.NoError(t, f.Enter("a", namespace))
	listing := nft("list ruleset")
	must.StrContains(t, listing, "jump sample")
	must.Eq(t, "", sh(t, "nft list ruleset"))

	nft("flush ruleset")
	f.checkInsides()
	must.Eq(t, listing, nft("list ruleset"))

	next := newFirewall(t)
	next.Resume(false, nil)
	must.NoError(t, next.Enter("a", namespace))
	must.Eq(t, listing, nft("list ruleset"))
	next.checkTable()
	next.checkInsides()
	must.Eq(t, "", nft("list ruleset"), must.Sprint("no feature of the next agent wants the table"))
	next.Leave("a")
	must.MapEmpty(t, next.insides)
}
