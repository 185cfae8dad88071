package planner

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// machine plays a node. It knows only what messages have told it, and runs that.
type machine struct {
	*simulation
	name, id, zone string
	way            string   // of its ENIs
	settings       []string // for nodeOf
	cut, dead      bool
	network        faultyNetwork

	tasks      []*task
	talking    bool   // it has a message under way, or is about to send one
	unsent     bool   // its fingerprint has changed
	watching   bool   // assignments are on their way to it
	seen       uint64 // of its assignments; 0 asks for all
	registered int    // counts its registrations, each of which starts the watch afresh
}

// task is an allocation as its node has it.
type task struct {
	foreign              []netip.Addr // its addresses that another machine answered for
	alloc                *structs.Allocation
	status               string
	stopping, released   bool
	unreported           bool
	critical, restarting bool
	nodeFault            bool
	listed               string // the status that its service was last registered with
	reported             string // the version and deployment of its last health report
}

func (s *simulation) launch(zone, way string) {
	name := string(rune('a' + len(s.machines)))
	m := &machine{simulation: s, name: name, id: nodeID(name), zone: zone, way: way}
	s.rewire(func() { s.machines = append(s.machines, m) })
	if m.inCloud() {
		s.cloud.launch(m)
	}
	m.refit()
}

// rewire changes which machines can be reached.
func (s *simulation) rewire(change func()) {
	s.wiring.Lock()
	defer s.wiring.Unlock()
	change()
}

// reach may be called from any goroutine.
func (s *simulation) reach(id string) (*machine, bool) {
	s.wiring.Lock()
	defer s.wiring.Unlock()
	m := s.machines[slices.IndexFunc(s.machines, func(m *machine) bool { return m.id == id })]
	return m, m.reachable()
}

func (m *machine) inCloud() bool    { return m.way != structs.ENIDevice }
func (m *machine) instance() string { return "i-" + m.name }
func (m *machine) reachable() bool  { return !m.cut && !m.dead }

// refit changes the fingerprints and limits.
func (m *machine) refit() {
	random := m.random
	m.settings = []string{
		fmt.Sprint("memory=", pick(random, simulatedMemory, simulatedMemory, 400)), pick(random, "ports=3", "ports=3", "ports=1"), pick(random, "rack=1", "rack=2"),
		pick(random, fmt.Sprint("net=cni/x:", simulatedAddresses), "net=cni/x:1", "broken=cni/x:plugin", "disk=1000"),
		pick(random, "shared=cni/s:10.2.0.1-10.2.0.3", "shared=cni/s:10.2.0.2", "shared=cni/s:10.0.0.2-10.0.0.4"), // the last overlaps pools
		pick(random, "local=cni/l:10.9.0.1-10.9.0.2", "local=cni/l:10.9.0.2"),
		"static=cni/p", "in=" + m.zone, pick(random, "csi=1", "csi=2", "csi=3"), pick(random, "devices=1", "devices=2"),
		pick(random, "ip=192.0.2.1", "ip=192.0.2.1", "ip=192.0.2.2"), pick(random, "cores=0-3", "cores=0-3", "cores=2-5", "cores=0-1", "cpu=1000"),
		pick(random, "link-speed=100", "link-speed=100", "link-speed=50", "cpu=1000"),
	}
	if !m.inCloud() {
		m.settings = append(m.settings, fmt.Sprint("slots=", pick(random, 2, simulatedSlots)))
	}
	m.note("node", m.name, m.id, m.way, m.settings)
	m.unsent = true
	m.speakUp()
}

func (m *machine) fingerprint() *structs.Node {
	node := nodeOf(m.t, m.name, m.settings...)
	node.CSIPlugins[0].Controller.Capabilities = []string{csi.CanCreate, csi.CanPublish, csi.CanNameNodes}
	m.network.report(node)
	if m.inCloud() {
		node.ENI = &structs.NodeENI{Way: m.way, Managed: true}
		node.Cloud = &structs.CloudInstance{Provider: cloud.AWS, InstanceID: m.instance(), InstanceType: "small", VPC: "vpc", Subnet: m.zone, Disks: 1}
	}
	return node
}

// fallSilent lets the leader take the node for down, on a timer that may cross its return.
func (m *machine) fallSilent() {
	m.after(10*time.Second+m.upTo(30*time.Second), func() {
		if !m.reachable() {
			m.submit(&state.MarkNodesDown{NodeIDs: []string{m.id}}, func(*state.Result) {})
			if node := m.store.Snapshot().Node(m.id); node != nil && node.Status != structs.NodeStatusDown || !m.dead {
				m.fallSilent()
			}
		}
	})
}

// alertMachines stands for the answers to heartbeats and watches.
func (s *simulation) alertMachines() {
	for _, m := range s.machines {
		m.listen()
	}
}

func (m *machine) listen() {
	if !m.reachable() {
		return
	}
	snapshot := m.store.Snapshot()
	node := snapshot.Node(m.id)
	if node == nil || node.Status != structs.NodeStatusReady {
		m.speakUp()
	}
	index := snapshot.IndexOf(state.AssignmentsTopic(m.id))
	if node == nil || node.Unheard || m.watching || index <= m.seen {
		return
	}
	assigned := slices.DeleteFunc(slices.Collect(snapshot.Holders(m.id)), func(a *structs.Allocation) bool {
		return a.AllocModifyIndex <= m.seen || a.Withheld() || a.Vacated
	})
	m.watching = true
	registered, restores := m.registered, m.restores
	m.within(m.weather.messageTime, func() {
		m.watching = false
		if m.reachable() && registered == m.registered && restores == m.restores && !m.strikes(m.weather.badMessages) {
			m.obey(assigned, m.seen == 0)
			m.seen = index
		}
		m.listen()
	})
}

func (m *machine) obey(assigned []*structs.Allocation, complete bool) {
	for _, t := range m.tasks {
		if complete && !slices.ContainsFunc(assigned, func(a *structs.Allocation) bool { return a.ID == t.alloc.ID }) {
			m.stop(t)
		}
	}
	for _, alloc := range assigned {
		i := slices.IndexFunc(m.tasks, func(t *task) bool { return t.alloc.ID == alloc.ID })
		if i < 0 {
			i = len(m.tasks)
			m.tasks = append(m.tasks, &task{status: structs.AllocClientPending})
			m.note("node", m.name, "learns of", alloc.ID)
		}
		t := m.tasks[i]
		t.alloc, t.unreported = alloc, t.unreported || t.released || t.status != alloc.ClientStatus
		if alloc.DesiredStatus == structs.AllocDesiredStop {
			m.stop(t)
		}
		m.within(5*time.Second, func() { m.run(t) })
	}
	m.speakUp()
}

// run brings a task to running, and reports its health. With env=bad it is unhealthy, and with env=slow it gets none.
func (m *machine) run(t *task) {
	if m.dead || t.stopping {
		return
	}
	if t.status == structs.AllocClientPending && m.meetsForeignHolder(t) {
		return
	}
	if t.status == structs.AllocClientPending && !m.failSetUp(t) {
		t.status, t.unreported = structs.AllocClientRunning, true
		m.checkMachines()
	}
	m.speakUp()
}

// stop ends a task, and releases it a while later.
func (m *machine) stop(t *task) { m.end(t, structs.AllocClientComplete) }

func (m *machine) end(t *task, status string) {
	if t.stopping {
		return
	}
	t.stopping = true
	m.within(10*time.Second, func() {
		t.status, t.unreported = status, true
		m.speakUp()
		m.within(10*time.Second, func() {
			m.note("node", m.name, "releases", t.alloc.ID)
			t.released, t.unreported = true, true
			m.speakUp()
		})
	})
}

func (m *machine) speakUp() {
	if !m.talking {
		m.talking = true
		m.within(time.Second, m.speak)
	}
}

// speak sends the next message that is due, and goes on once that is answered or given up.
func (m *machine) speak() {
	var command state.Command
	var accepted func()
	node := m.store.Snapshot().Node(m.id)
	switch {
	case !m.reachable():
	case m.unsent || node == nil || node.Status == structs.NodeStatusDown || node.Unheard:
		command, accepted = m.registration()
	case slices.ContainsFunc(m.tasks, func(t *task) bool { return t.unreported }):
		command, accepted = m.report()
	case node.Status != structs.NodeStatusReady:
		command, accepted = m.registration()
	case slices.ContainsFunc(m.tasks, (*task).needsListing):
		command, accepted = m.services()
	default:
		command, accepted = m.healthReport()
	}
	m.talking = command != nil
	if !m.talking {
		return
	}
	m.submit(command, func(result *state.Result) {
		if result != nil && result.Err == nil && m.reachable() {
			accepted()
		}
		m.after(m.upTo(3*time.Second), m.speak)
	})
}

func (m *machine) registration() (state.Command, func()) {
	command, settings := &state.RegisterNode{Node: m.fingerprint()}, m.settings
	closed := m.network.closed
	for _, t := range m.tasks {
		if !t.released {
			command.Holding = append(command.Holding, t.alloc.ID)
		}
	}
	return command, func() {
		m.unsent, m.seen = !slices.Equal(settings, m.settings) || closed != m.network.closed, 0
		m.registered++
		for _, t := range m.tasks {
			t.listed = ""
		}
		m.listen()
	}
}

func (m *machine) report() (state.Command, func()) {
	command := &state.ReportAllocs{NodeID: m.id}
	var sent []*task
	for _, t := range m.tasks {
		if t.unreported {
			report := structs.AllocReport{ID: t.alloc.ID, ClientStatus: t.status, Vacated: t.released, NodeFault: t.nodeFault}
			report.ForeignAddresses, report.NodeFault = t.foreign, t.foreign != nil
			if t.restarting {
				report.TaskStates = restartingTask()
			}
			sent = append(sent, t)
			command.Reports = append(command.Reports, report)
		}
	}
	return command, func() {
		for i, t := range sent {
			report := command.Reports[i]
			t.unreported = t.status != report.ClientStatus || t.released != report.Vacated || t.restarting != (report.TaskStates != nil)
		}
	}
}

func (t *task) serviceStatus() string {
	if t.critical {
		return structs.ServiceCritical
	}
	return structs.ServicePassing
}

func (t *task) needsListing() bool {
	return t.status == structs.AllocClientRunning && !t.stopping && len(t.alloc.Group().Services) > 0 && t.listed != t.serviceStatus()
}

func (m *machine) services() (state.Command, func()) {
	command := &state.ReportServices{NodeID: m.id}
	sent := slices.DeleteFunc(slices.Clone(m.tasks), func(t *task) bool { return !t.needsListing() })
	for _, t := range sent {
		command.Reports = append(command.Reports, serviceReport(t.alloc, t.serviceStatus()))
	}
	return command, func() {
		for i, t := range sent {
			t.listed = command.Reports[i].Services[0].Status
		}
	}
}

func (m *machine) healthReport() (state.Command, func()) {
	for _, t := range m.tasks {
		if _, awaited := t.alloc.AwaitsHealth(); !awaited || t.stopping || t.status != structs.AllocClientRunning {
			continue
		}
		version, deployment := t.alloc.Group().Tasks[0].Env["V"], t.alloc.Rollout.DeploymentID
		if reported := cmp.Or(deployment, "none"); version != "slow" && t.reported != reported {
			health := structs.AllocHealth{AllocID: t.alloc.ID, DeploymentID: deployment, Healthy: version != "bad"}
			return &state.ReportHealth{Time: m.now.UnixNano(), NodeID: m.id, Reports: []structs.AllocHealth{health}}, func() { t.reported = reported }
		}
	}
	return nil, nil
}

// submit sends a command to whoever leads when it arrives. The message may be
// dropped, or come again much later. answered is called once, with nil if the sender gives up.
func (s *simulation) submit(command state.Command, answered func(*state.Result)) {
	restores, open := s.restores, true
	answer := func(result *state.Result) {
		if open {
			open = false
			answered(result)
		}
	}
	deliver := func(done func(*state.Result)) {
		register, registers := command.(*state.RegisterNode)
		switch {
		case restores != s.restores:
		case registers && s.store.Snapshot().Reflects(register):
			done(&state.Result{})
		default:
			s.leader.propose(restamped(command, s.stamp()), done)
		}
	}
	s.after(15*time.Second+s.upTo(time.Second), func() { answer(nil) })
	if s.strikes(s.weather.badMessages) {
		s.within(2*time.Minute, func() { deliver(func(*state.Result) {}) })
	}
	if !s.strikes(s.weather.badMessages) {
		s.within(s.weather.messageTime, func() {
			deliver(func(result *state.Result) {
				if !s.strikes(s.weather.badMessages) {
					s.within(s.weather.messageTime, func() { answer(result) })
				}
			})
		})
	}
}

// restamped does as the leader does, which stamps each message when it arrives.
func restamped(command state.Command, stamp state.Stamp) state.Command {
	if field := reflect.ValueOf(command).Elem().FieldByName("Stamp"); field.IsValid() {
		field.Set(reflect.ValueOf(stamp))
	}
	return command
}
