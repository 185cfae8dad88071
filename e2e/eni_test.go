package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/cloud/aws/ec2fake"
	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const onENI = `network {
  mode = "eni"
  port "http" { to = 8080 }
}`

// addFabric makes the network that interfaces are plugged into, on which the test is the router.
func addFabric(t *testing.T) {
	localhost(t).succeed("sh", "-ec", "ip link add fabric up type bridge; ip address add 10.70.0.1/24 dev fabric")
}

// plugIn stands in for a network card with a veth.
func plugIn(t *testing.T, name, mac string) {
	output, err := exec.Command("ip", "link", "add", "to-"+name, "up", "master", "fabric", "type", "veth", "peer", "name", name, "address", mac).CombinedOutput()
	test.NoError(t, err, test.Sprintf("%s", output))
}

// serveEC2 returns a fake and the server block that uses it. The test must be isolated.
func serveEC2(t *testing.T, address string, options ec2fake.Options) (*ec2fake.EC2, string) {
	ec2fake.SetEnvironment()
	fake := ec2fake.New(options)
	endpoint := httptest.NewUnstartedServer(fake)
	endpoint.Listener.Close()
	var err error
	endpoint.Listener, err = net.Listen("tcp", address+":0")
	must.NoError(t, err)
	endpoint.Start()
	t.Cleanup(endpoint.Close)
	return fake, fmt.Sprintf(`server {
	  cloud "aws" {
	    region          = "us-east-1"
	    endpoint        = %q
	    qps             = 400
	    burst           = 50
	    refresh_period  = "3s"
	    branch_cooldown = "1s"
	  }
	}`, endpoint.URL)
}

// allocationsInterfaces returns those that the fake ever made for allocations, and those of them that still exist.
func allocationsInterfaces(fake *ec2fake.EC2) (made, live []ec2fake.Interface) {
	made = slices.DeleteFunc(fake.History(), func(i ec2fake.Interface) bool { return i.Tags["berth:alloc"] == "" || i.Tags["berth:node"] == "" })
	return made, slices.DeleteFunc(slices.Clone(made), func(i ec2fake.Interface) bool { return i.Deleted })
}

func awaitLiveInterfaces(t *testing.T, fake *ec2fake.EC2, enough func(live int) bool) {
	t.Helper()
	// The wait is bounded for each step, since there are many.
	for last := -1; last < 0 || !enough(last); {
		eventually(t, func() error {
			if _, live := allocationsInterfaces(fake); len(live) != last {
				last = len(live)
				return nil
			}
			return fmt.Errorf("the cloud still has %d interfaces of allocations", last)
		})
		time.Sleep(20 * time.Millisecond)
	}
}

func TestAnENIJobStartsByItselfOnceItsNodeIsManaged(t *testing.T) {
	if !isolated(t) {
		return
	}
	addFabric(t)
	plugIn(t, "eth1", "02:00:00:00:00:01")
	a := newAgent(localhost(t), "-server", "-client", "-network-interface", "lo")
	a.configure("eni", "client {\neni { devices = [\"eth1\"] }\n}")
	a.start()
	a.applyPools(pool{name: "rack", network: "eni", addresses: "10.70.0.10-10.70.0.20", more: `gateway = "10.70.0.1"`})

	// The task asks for it, not the group.
	web := job{name: "web", script: serveWeb("moved")}
	a.berth("job", "run", "-detach", writeFile(t, a.path("web.hcl"), strings.Replace(web.String(), "resources {", "resources {\n"+onENI, 1)))
	a.shows("NodeNotManaged", "job", "explain", "web")
	a.submit(job{name: "plain"})
	a.await("plain", "running", 1)
	must.SliceEmpty(t, a.allocs("web"))

	must.StrContains(t, a.berth("node", "manage", "-enable", "-self"), "is managed")
	first := a.await("web", "running", 1)[0]
	answers(t, "10.70.0.10:8080", "moved")
	a.exits(1, "ip", "link", "show", "eth1")
	a.shows("1/1 (device)", "node", "status", "-self")
	a.submit(job{name: "next", group: onENI, script: serveWeb("next")})
	a.shows("ENIExhausted", "job", "explain", "next")

	// Neither a crash nor unmanaging harms what runs.
	a.kill()
	a.start()
	a.berth("node", "manage", "-disable", "-self")
	a.shows("NodeNotManaged", "job", "explain", "next")
	answers(t, "10.70.0.10:8080", "moved")
	must.Eq(t, first.ID, a.await("web", "running", 1)[0].ID)

	a.stop("web")
	a.shows("0/1 (device)", "node", "status", "-self")
	must.StrContains(t, a.succeed("ip", "link", "show", "eth1"), "02:00:00:00:00:01")
	a.berth("node", "manage", "-enable", "-self")
	answers(t, "10.70.0.10:8080", "next")
}

func TestADedicatedENIFromMetadataToTraffic(t *testing.T) {
	testenv.Program(t, "ec2-metadata-mock")
	if !isolated(t) {
		return
	}
	const instance, subnet = "i-1234567890abcdef0", "subnet-0ac62554" // as the mock has them
	addFabric(t)
	testenv.Serve(t, "127.0.0.1:1338", "ec2-metadata-mock", "--imdsv2", "-n", "127.0.0.1", "-p", "1338")
	fake, serverBlock := serveEC2(t, "127.0.0.1", ec2fake.Options{Lag: 100 * time.Millisecond, Attached: func(i ec2fake.Interface) {
		plugIn(t, fmt.Sprint("ens", i.DeviceIndex), i.MAC)
	}})
	fake.AddSubnet(ec2fake.Subnet{ID: subnet, VPC: "vpc-d295a6a7", Zone: "us-east-1a", CIDR: netip.MustParsePrefix("10.70.0.0/24")})
	fake.AddInstance(ec2fake.Instance{ID: instance, Type: "m4.xlarge", Subnet: subnet})
	a := newAgent(localhost(t), "-server", "-client", "-network-interface", "lo")
	a.configure("aws", serverBlock+`
		client {
		  cloud "aws" { imds_endpoint = "http://127.0.0.1:1338" }
		  eni { managed = true }
		}`)
	a.start()

	a.submit(job{name: "web", script: serveWeb("cloud"), group: onENI + `
		constraint {
		  attribute = "${attr.platform.aws.instance-type}"
		  value     = "m4.xlarge"
		}`})
	alloc := a.await("web", "running", 1)[0]
	answers(t, "10.70.0.4:8080", "cloud")
	a.shows("device 1 of "+instance, "alloc", "status", alloc.ID)
	a.shows("1/3 (dedicated)", "node", "status", "-self")
	a.shows("us-east-1a", "ipam", "pool", "status", subnet)
	must.StrContains(t, a.metrics("prometheus"), `berth_cloud_calls_total{action="CreateNetworkInterface",outcome="ok"} 1`)

	a.stop("web")
	awaitLiveInterfaces(t, fake, func(live int) bool { return live == 0 })
	a.shows("0/3 (dedicated)", "node", "status", "-self")
}

func TestTwoHundredENIsUnderThrottlingAndLeaderKills(t *testing.T) {
	if !isolated(t) {
		return
	}
	const count = 200
	c := newCluster(t, 3, 0)
	fake, serverBlock := serveEC2(t, labAddress, ec2fake.Options{
		PageSize: 50, Lag: 150 * time.Millisecond, Settle: 150 * time.Millisecond, Rate: 50, Burst: 5,
	})
	fake.AddSubnet(ec2fake.Subnet{ID: "subnet-1", VPC: "vpc-1", Zone: "us-east-1a", CIDR: netip.MustParsePrefix("10.70.0.0/24")})
	fake.AddInterface(ec2fake.Interface{Subnet: "subnet-1", Address: netip.MustParseAddr("10.70.0.9")})
	fake.AddInterface(ec2fake.Interface{Subnet: "subnet-1", Tags: map[string]string{"berth:cluster": uuid.New(), "berth:alloc": uuid.New()}})
	var nodes strings.Builder
	for n, way := range slices.Concat(slices.Repeat([]string{"branch"}, 3), slices.Repeat([]string{"dedicated"}, 7)) { // room for 211
		fake.AddInstance(ec2fake.Instance{ID: fmt.Sprint("i-", n), Type: "m5.4xlarge", Subnet: "subnet-1"})
		fmt.Fprintf(&nodes, `{"ID": %q, "Name": "n%[2]d", "Zone": "us-east-1a", "Managed": true, "ENI": {"Way": %[3]q}, `+
			`"Cloud": {"Provider": "aws", "InstanceID": "i-%[2]d", "InstanceType": "m5.4xlarge", "VPC": "vpc-1", "Subnet": "subnet-1"}, `+
			`"Drivers": {"raw_exec": {"Detected": true, "Healthy": true}}, `+
			`"NodeResources": {"Cpu": {"CpuShares": 9000}, "Memory": {"MemoryMB": 9000}, "Disk": {"DiskMB": 90000}}}`+"\n", uuid.New(), n, way)
	}
	c.configure("aws", serverBlock)
	c.configure("patience", `server { heartbeat_grace = "10m" }`)
	first := c.start().leader()
	localhost(t).spawn(program("berth"), "node", "simulate", "-servers", "10.99.0.2:4647,10.99.0.3:4647,10.99.0.4:4647",
		"-nodes", writeFile(t, first.path("nodes.jsonl"), nodes.String()))
	first.submit(job{name: "web", count: count, group: onNetwork("eni")})
	killLeader := func() {
		leader := c.leader()
		leader.kill()
		c.leader()
		leader.start()
	}
	for _, reached := range []int{30, 100, 160} {
		awaitLiveInterfaces(t, fake, func(live int) bool { return live >= reached })
		killLeader()
	}

	running := c.leader().await("web", "running", count)
	made, live := allocationsInterfaces(fake)
	for _, stub := range running {
		var alloc struct {
			ENI       structs.AllocatedENI
			Addresses []structs.AllocatedAddress
		}
		var raw json.RawMessage
		_, err := c.servers[0].api.Raw().Query("/v1/allocation/"+stub.ID, &raw, nil)
		must.NoError(t, err)
		must.NoError(t, json.Unmarshal(raw, &alloc))
		i := slices.IndexFunc(live, func(i ec2fake.Interface) bool { return i.ID == alloc.ENI.ID })
		must.NonNegative(t, i, must.Sprint("a running allocation's interface was deleted"))
		must.Eq(t, fmt.Sprint(stub.ID, alloc.Addresses[0].Address.Addr(), alloc.ENI.VLAN, alloc.ENI.DeviceIndex),
			fmt.Sprint(live[i].Tags["berth:alloc"], live[i].Address, live[i].VLAN, live[i].DeviceIndex))
		must.NotEq(t, "", live[i].Instance+live[i].Trunk)
	}
	owners := map[string]bool{}
	for _, i := range made {
		must.MapNotContainsKey(t, owners, i.Tags["berth:alloc"], must.Sprint("an allocation has had two interfaces"))
		owners[i.Tags["berth:alloc"]] = true
	}
	c.leader().await("web", "failed", 0)

	c.leader().berth("job", "stop", "-detach", "web")
	awaitLiveInterfaces(t, fake, func(live int) bool { return live < 150 })
	killLeader()
	awaitLiveInterfaces(t, fake, func(live int) bool { return live == 0 })
	eventuallyShows(t, "Used:0", func() string { return fmt.Sprintf("%+v", c.leader().usage("subnet-1")) })
	others := slices.DeleteFunc(fake.History(), func(i ec2fake.Interface) bool { return owners[i.Tags["berth:alloc"]] })
	must.Len(t, 2+10+3, others) // the strangers, the primary interfaces and the trunks
	must.False(t, slices.ContainsFunc(others, func(i ec2fake.Interface) bool { return i.Deleted }))
	must.Positive(t, fake.Throttled())
	t.Logf("%d interfaces were made for %d replicas, and %d requests were throttled", len(made), count, fake.Throttled())
}
