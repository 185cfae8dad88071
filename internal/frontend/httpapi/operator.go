package httpapi

import (
	"cmp"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/version"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/membership"
)

const raftProtocol = "3"

// members returns the servers by name.
func (h *handler) members(r *request) []membership.Member {
	members := h.Server.Roster.Members(r.Context())
	slices.SortFunc(members, func(a, b membership.Member) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Address, b.Address))
	})
	return members
}

func (h *handler) memberName(member membership.Member) string {
	if member.Name == "" {
		return "(unknown)"
	}
	return member.Name + "." + h.Region
}

func (h *handler) showMember(member membership.Member) api.AgentMember {
	address, _ := netip.ParseAddrPort(member.Address) // written by a server from an address
	shown := api.AgentMember{
		Name: h.memberName(member), Addr: address.Addr().String(), Port: address.Port(), Status: "failed",
		Tags: map[string]string{
			"role": "nomad", "region": h.Region, "dc": member.Datacenter, "build": member.Version, "raft_vsn": raftProtocol,
			"rpc_addr": address.Addr().String(), "port": strconv.Itoa(int(address.Port())),
		},
	}
	if member.ID != "" {
		shown.Tags["id"] = member.ID
	}
	if member.FeatureLevel > 0 {
		shown.Tags["feature_level"] = strconv.Itoa(member.FeatureLevel)
	}
	if member.Alive {
		shown.Status = "alive"
	}
	return shown
}

// member returns the agent's own server.
func (h *handler) member() api.AgentMember {
	own := membership.Member{Alive: true}
	own.FeatureLevel = feature.Latest
	own.Name = h.Name
	own.Address = h.Server.RPCAddr().String()
	own.Datacenter = h.Datacenter
	own.Version = version.Number
	return h.showMember(own)
}

func (h *handler) listMembers(r *request) error {
	list := api.ServerMembers{ServerName: h.Name, ServerRegion: h.Region, ServerDC: h.Datacenter}
	for _, member := range h.members(r) {
		shown := h.showMember(member)
		if !member.Voter {
			shown.Tags["nonvoter"] = "1"
		}
		list.Members = append(list.Members, shown)
	}
	if len(list.Members) == 0 { // it has yet to find its cluster
		list.Members = append(list.Members, h.member())
	}
	return r.reply(list)
}

func (h *handler) readRaftConfiguration(r *request) error {
	snapshot, err := h.current(r)
	if err != nil {
		return err
	}
	raft := api.RaftConfiguration{Servers: []api.RaftServer{}, Index: snapshot.Index()}
	for _, member := range h.members(r) {
		raft.Servers = append(raft.Servers, api.RaftServer{
			ID: member.ID, Node: h.memberName(member), Address: member.Address,
			Leader: member.Leader, Voter: member.Voter, RaftProtocol: raftProtocol,
		})
	}
	h.setReadHeaders(r, raft.Index)
	return r.reply(raft)
}

func (h *handler) removeRaftPeer(r *request) error {
	id, address := r.query.Get("id"), r.query.Get("address")
	if (id == "") == (address == "") {
		return invalid("name the server with either ?id= or ?address=")
	}
	return h.Server.Roster.RemovePeer(r.Context(), id+address)
}

func (h *handler) saveSnapshot(r *request) error {
	if _, err := h.current(r); err != nil {
		return err
	}
	if err := r.enterGate(h.Gates.Snapshots); err != nil {
		return err
	}
	archive, err := h.Server.SaveSnapshot()
	if err != nil {
		return err
	}
	defer archive.Close()
	h.setReadHeaders(r, archive.Index)
	header := r.w.Header()
	header.Set("Content-Type", "application/gzip")
	header.Set("Content-Length", strconv.FormatInt(archive.Size, 10))
	header.Set(api.HeaderDigest, api.Digest(archive.SHA256))
	_, err = io.Copy(answerWriter{r}, archive)
	return err
}

// restoreSnapshot streams the body to disk, so maxBodySize does not apply.
func (h *handler) restoreSnapshot(r *request) error {
	if err := r.enterGate(h.Gates.Snapshots); err != nil {
		return err
	}
	err := h.Server.RestoreSnapshot(r.Context(), r.Body)
	return r.replyWritten(h.Server.State().Snapshot().Index(), err)
}

func (h *handler) collectGarbage(r *request) error {
	err := h.Server.CollectGarbage(r.Context())
	return r.replyWritten(h.Server.State().Snapshot().Index(), err)
}
