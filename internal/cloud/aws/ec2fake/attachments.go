package ec2fake

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"
)

const (
	attaching = "attaching"
	detaching = "detaching"
)

// settle finishes the attaching and detaching whose time is up.
func (e *EC2) settle() {
	for _, i := range e.where(func(i Interface) bool { return i.moving != "" }) {
		if times := e.interfaces[i.ID].times; time.Since(times[len(times)-1]) < e.options.Settle {
			continue
		}
		if i.moving == detaching {
			i = i.freed()
		} else {
			i.moving = ""
			if e.options.Attached != nil {
				e.options.Attached(i)
			}
		}
		e.put(i)
	}
}

func (e *EC2) attach(params url.Values, out *answer) *Failure {
	i, failure := e.get(params.Get("NetworkInterfaceId"))
	if failure != nil {
		return failure
	}
	instance := e.instances[params.Get("InstanceId")]
	if instance == nil {
		return fail("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", params.Get("InstanceId"))
	}
	index, _ := strconv.Atoi(params.Get("DeviceIndex"))
	limits := instanceTypes[instance.Type]
	others := e.where(func(other Interface) bool { return other.Instance == instance.ID })
	switch {
	case instance.terminated:
		return fail("IncorrectInstanceState", "The instance '%s' is not in a valid state for this operation.", instance.ID)
	case e.subnets[i.Subnet].Zone != e.subnets[instance.Subnet].Zone:
		return fail("InvalidParameterCombination", "The interface and the instance are not in the same availability zone")
	case i.IsTrunk && (!i.permitted || limits.branches == 0):
		return fail("OperationNotPermitted", "The trunk cannot be attached to this instance.")
	// These come before InUse, so a repeat of a call that worked is told one of them.
	case len(others) >= limits.interfaces, limits.limitType == "shared" && len(others)+len(instance.volumes) > limits.slots:
		return fail("AttachmentLimitExceeded", "Interface count %d exceeds the limit for %s", len(others)+1, instance.Type)
	case slices.ContainsFunc(others, func(other Interface) bool { return other.DeviceIndex == index }):
		return fail("InvalidParameterValue", "Instance '%s' already has an interface attached at device index '%d'.", instance.ID, index)
	case i.link != "":
		return fail("InvalidNetworkInterface.InUse", "Interface: [%s] in use.", i.ID)
	}
	i.Instance, i.DeviceIndex, i.link, i.moving = instance.ID, index, e.newID("eni-attach"), attaching
	e.put(i)
	out.AttachmentID = i.link
	return nil
}

func (e *EC2) linked(link, code string) (Interface, *Failure) {
	for _, i := range e.where(func(i Interface) bool { return i.link == link }) {
		return i, nil
	}
	return Interface{}, fail(code, "The ID '%s' does not exist", link)
}

func (e *EC2) detach(params url.Values, _ *answer) *Failure {
	i, failure := e.linked(params.Get("AttachmentId"), "InvalidAttachmentID.NotFound")
	switch {
	case failure != nil || i.moving == detaching:
		return failure
	case i.DeviceIndex == 0 || i.moving == attaching:
		return fail("OperationNotPermitted", "The interface cannot be detached.")
	}
	i.moving = detaching
	e.put(i)
	return nil
}

func (e *EC2) modify(params url.Values, _ *answer) *Failure {
	i, failure := e.linked(params.Get("Attachment.AttachmentId"), "InvalidAttachmentID.NotFound")
	if failure == nil {
		i.DeleteOnTermination = params.Get("Attachment.DeleteOnTermination") == "true"
		e.put(i)
	}
	return failure
}

func (e *EC2) permit(params url.Values, _ *answer) *Failure {
	i, failure := e.get(params.Get("NetworkInterfaceId"))
	if failure == nil {
		i.permitted = params.Get("Permission") == "INSTANCE-ATTACH"
		e.put(i)
	}
	return failure
}

type associationXML struct {
	ID     string `xml:"associationId"`
	Branch string `xml:"branchInterfaceId"`
	Trunk  string `xml:"trunkInterfaceId"`
	VLAN   int    `xml:"vlanId"`
}

func (e *EC2) associate(params url.Values, out *answer) *Failure {
	return e.once(params, out, func() *Failure {
		i, failure := e.get(params.Get("BranchInterfaceId"))
		if failure != nil {
			return failure
		}
		trunk, failure := e.get(params.Get("TrunkInterfaceId"))
		vlan, _ := strconv.Atoi(params.Get("VlanId"))
		switch others := e.where(func(other Interface) bool { return other.Trunk == trunk.ID }); {
		case failure != nil:
			return failure
		case !trunk.IsTrunk || trunk.Instance == "" || !i.permitted:
			return fail("OperationNotPermitted", "The interfaces cannot be associated.")
		case e.subnets[i.Subnet].Zone != e.subnets[trunk.Subnet].Zone:
			return fail("InvalidParameterCombination", "The interfaces are not in the same availability zone")
		case i.link != "":
			return fail("InvalidNetworkInterface.InUse", "Interface: [%s] in use.", i.ID)
		case vlan < 1 || slices.ContainsFunc(others, func(other Interface) bool { return other.VLAN == vlan }):
			return fail("InvalidParameterValue", "VlanId '%d' is in use", vlan)
		case len(others) >= instanceTypes[e.instances[trunk.Instance].Type].branches:
			return fail("AttachmentLimitExceeded", "The trunk has all the branches that it can.")
		}
		i.Trunk, i.VLAN, i.link = trunk.ID, vlan, e.newID("trunk-assoc")
		e.put(i)
		out.Association = &associationXML{i.link, i.ID, i.Trunk, i.VLAN}
		return nil
	})
}

func (e *EC2) disassociate(params url.Values, _ *answer) *Failure {
	i, failure := e.linked(params.Get("AssociationId"), "InvalidAssociationID.NotFound")
	if failure == nil {
		e.put(i.freed())
	}
	return failure
}

func (e *EC2) describeAssociations(params url.Values, out *answer) *Failure {
	branches := e.visible()
	maps.DeleteFunc(branches, func(_ string, i Interface) bool { return i.Trunk == "" })
	page, failure := listing[Interface]{items: branches, largest: 255, filters: map[string]func(Interface) string{
		"trunk-interface-association.trunk-interface-id": func(i Interface) string { return i.Trunk },
	}}.page(e, params, out)
	for _, i := range page {
		out.Associations = append(out.Associations, associationXML{i.link, i.ID, i.Trunk, i.VLAN})
	}
	return failure
}
