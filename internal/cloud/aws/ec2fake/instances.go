package ec2fake

import (
	"cmp"
	"net/netip"
	"net/url"
	"slices"
)

// Subnet is a subnet of a VPC.
type Subnet struct {
	ID, VPC, Zone string
	CIDR          netip.Prefix
}

// Instance is a virtual machine.
type Instance struct {
	ID, Type, Subnet string

	volumes    []string
	terminated bool
}

type instanceType struct {
	interfaces, branches, slots int
	limitType                   string
}

var instanceTypes = map[string]instanceType{
	"t3.medium":  {3, 0, 27, "shared"},
	"m4.xlarge":  {4, 0, 39, "dedicated"},
	"m5.large":   {3, 9, 27, "shared"},
	"m5.2xlarge": {4, 38, 27, "shared"},
	"m5.4xlarge": {8, 54, 27, "shared"},
	"m7i.large":  {3, 9, 32, "dedicated"},
	"d3.8xlarge": {3, 0, 3, "shared"},
}

// AddSubnet makes a subnet.
func (e *EC2) AddSubnet(subnet Subnet) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.subnets[subnet.ID] = subnet
}

// AddInstance launches an instance, with its primary interface and its root volume.
func (e *EC2) AddInstance(instance Instance) {
	e.mu.Lock()
	e.instances[instance.ID] = &instance
	e.mu.Unlock()
	e.AddInterface(Interface{Subnet: instance.Subnet, Instance: instance.ID, DeleteOnTermination: true})
	e.AttachVolume(instance.ID, "")
}

// AddVolume makes a volume that is not attached.
func (e *EC2) AddVolume(id, zone string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.volumes[id] = zone
}

// AttachVolume attaches a volume in the instance's zone, whatever the limits. Without an ID it makes one up.
func (e *EC2) AttachVolume(instanceID, id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	instance, id := e.instances[instanceID], cmp.Or(id, e.newID("vol"))
	instance.volumes = append(instance.volumes, id)
	e.volumes[id] = e.subnets[instance.Subnet].Zone
}

// DetachVolume undoes AttachVolume.
func (e *EC2) DetachVolume(instanceID, id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	instance := e.instances[instanceID]
	instance.volumes = slices.DeleteFunc(instance.volumes, func(attached string) bool { return attached == id })
}

// Terminate ends an instance. Its interfaces are deleted or freed, as each says.
func (e *EC2) Terminate(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.instances[id].terminated, e.instances[id].volumes = true, nil
	for _, attached := range e.where(func(i Interface) bool { return i.Instance == id }) {
		for _, branch := range e.where(func(i Interface) bool { return i.Trunk == attached.ID }) {
			e.put(branch.freed())
		}
		attached.Deleted = attached.DeleteOnTermination
		e.put(attached.freed())
	}
}

type reservationXML struct {
	ID       string       `xml:"instancesSet>item>instanceId"`
	State    string       `xml:"instancesSet>item>instanceState>name"`
	Mappings []mappingXML `xml:"instancesSet>item>blockDeviceMapping>item"`
}

type mappingXML struct {
	Volume string `xml:"ebs>volumeId"`
	Status string `xml:"ebs>status"`
}

func (e *EC2) describeInstances(params url.Values, out *answer) *Failure {
	page, failure := listing[*Instance]{items: e.instances, largest: 1000, filters: map[string]func(*Instance) string{
		"instance-id": func(i *Instance) string { return i.ID },
	}}.page(e, params, out)
	for _, instance := range page {
		shown := reservationXML{ID: instance.ID, State: "running"}
		if instance.terminated {
			shown.State = "terminated"
		}
		for _, volume := range instance.volumes {
			shown.Mappings = append(shown.Mappings, mappingXML{volume, "attached"})
		}
		out.Reservations = append(out.Reservations, shown)
	}
	return failure
}

type typeXML struct {
	Name       string `xml:"instanceType"`
	Interfaces int    `xml:"networkInfo>maximumNetworkInterfaces"`
	Slots      int    `xml:"ebsInfo>maximumEbsAttachments"`
	LimitType  string `xml:"ebsInfo>attachmentLimitType"`
}

func (e *EC2) describeInstanceTypes(params url.Values, out *answer) *Failure {
	for _, name := range values(params, "InstanceType") {
		limits, known := instanceTypes[name]
		if !known {
			return fail("InvalidInstanceType", "The following supplied instance types do not exist: [%s]", name)
		}
		out.InstanceTypes = append(out.InstanceTypes, typeXML{name, limits.interfaces, limits.slots, limits.limitType})
	}
	return nil
}

type subnetXML struct {
	ID    string `xml:"subnetId"`
	VPC   string `xml:"vpcId"`
	Zone  string `xml:"availabilityZone"`
	CIDR  string `xml:"cidrBlock"`
	State string `xml:"state"`
}

func (e *EC2) describeSubnets(params url.Values, out *answer) *Failure {
	page, failure := listing[Subnet]{items: e.subnets, largest: 1000, filters: map[string]func(Subnet) string{
		"vpc-id": func(s Subnet) string { return s.VPC },
	}}.page(e, params, out)
	for _, s := range page {
		out.Subnets = append(out.Subnets, subnetXML{s.ID, s.VPC, s.Zone, s.CIDR.String(), "available"})
	}
	return failure
}

type volumeXML struct {
	ID   string `xml:"volumeId"`
	Zone string `xml:"availabilityZone"`
}

func (e *EC2) describeVolumes(params url.Values, out *answer) *Failure {
	for _, id := range values(params, "VolumeId") {
		if e.volumes[id] == "" {
			return fail("InvalidVolume.NotFound", "The volume '%s' does not exist.", id)
		}
		out.Volumes = append(out.Volumes, volumeXML{id, e.volumes[id]})
	}
	return nil
}
