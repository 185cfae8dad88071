package aws

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth-scheduler/berth/internal/cloud"
)

const (
	clusterTag = "berth:cluster"
	allocTag   = "berth:alloc"
)

// tagsOf pairs each tag with its field. The keys are stored in the cloud: never change one.
func tagsOf(owner *cloud.Owner) map[string]*string {
	return map[string]*string{
		clusterTag: &owner.Cluster, allocTag: &owner.Alloc,
		"berth:node": &owner.Node, "berth:instance": &owner.Instance, "berth:trunk": &owner.Trunk,
	}
}

func (p *provider) Interfaces(ctx context.Context, want cloud.Filter) (found []cloud.Interface, err error) {
	var filters []types.Filter
	for name, value := range map[string]string{
		"network-interface-id": want.ID, "vpc-id": want.VPC, "attachment.instance-id": want.Instance,
		"tag:" + clusterTag: want.Cluster, "tag:" + allocTag: want.Alloc,
	} {
		if value != "" {
			filters = append(filters, filter(name, value))
		}
	}
	err = everyPage(func(token *string) (*string, error) {
		page, err := p.ec2.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{
			Filters: filters, MaxResults: sdk.Int32(pageSize), NextToken: token,
		})
		if err != nil {
			return nil, err
		}
		for i := range page.NetworkInterfaces {
			found = append(found, interfaceFrom(&page.NetworkInterfaces[i]))
		}
		return page.NextToken, nil
	})
	return found, err
}

func interfaceFrom(described *types.NetworkInterface) cloud.Interface {
	found := cloud.Interface{
		ID: sdk.ToString(described.NetworkInterfaceId), MAC: sdk.ToString(described.MacAddress), Subnet: sdk.ToString(described.SubnetId),
		Account: sdk.ToString(described.OwnerId),
		IsTrunk: described.InterfaceType == types.NetworkInterfaceTypeTrunk,
		Idle:    described.Status == types.NetworkInterfaceStatusAvailable,
	}
	addresses := []string{sdk.ToString(described.PrivateIpAddress) + "/32"}
	for _, address := range described.PrivateIpAddresses {
		addresses = append(addresses, sdk.ToString(address.PrivateIpAddress)+"/32")
	}
	for _, delegated := range described.Ipv4Prefixes {
		addresses = append(addresses, sdk.ToString(delegated.Ipv4Prefix))
	}
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address); err == nil && !slices.Contains(found.Addresses, prefix) {
			found.Addresses = append(found.Addresses, prefix)
		}
	}
	fields := tagsOf(&found.Owner)
	for _, tag := range described.TagSet {
		if field := fields[sdk.ToString(tag.Key)]; field != nil {
			*field = sdk.ToString(tag.Value)
		}
	}
	if a := described.Attachment; a != nil && a.AttachmentId != nil && a.Status != types.AttachmentStatusDetached {
		found.Attachment = cloud.Attachment{
			ID: *a.AttachmentId, Instance: sdk.ToString(a.InstanceId), DeviceIndex: int(sdk.ToInt32(a.DeviceIndex)),
			Settled: a.Status == types.AttachmentStatusAttached, DeletedWithInstance: sdk.ToBool(a.DeleteOnTermination),
		}
	}
	return found
}

func (p *provider) Create(ctx context.Context, request cloud.Request) (cloud.Interface, error) {
	tags := types.TagSpecification{ResourceType: types.ResourceTypeNetworkInterface}
	fields := tagsOf(&request.Owner)
	for _, key := range slices.Sorted(maps.Keys(fields)) { // A repeated request must be the same.
		if *fields[key] != "" {
			tags.Tags = append(tags.Tags, types.Tag{Key: sdk.String(key), Value: fields[key]})
		}
	}
	input := &ec2.CreateNetworkInterfaceInput{
		ClientToken: &request.Token, SubnetId: &request.Subnet, Groups: request.SecurityGroups,
		Description: sdk.String("Berth allocation " + request.Owner.Alloc), TagSpecifications: []types.TagSpecification{tags},
	}
	if request.Address.IsValid() {
		input.PrivateIpAddress = sdk.String(request.Address.String())
	}
	if request.IsTrunk {
		input.InterfaceType = types.NetworkInterfaceCreationTypeTrunk
		input.Description = sdk.String("Berth trunk of " + request.Owner.Instance)
	}
	answer, err := p.ec2.CreateNetworkInterface(ctx, input)
	switch {
	case err != nil:
		return cloud.Interface{}, translate(err)
	case answer.NetworkInterface == nil:
		return cloud.Interface{}, &cloud.Error{Message: "EC2 answered CreateNetworkInterface without an interface"}
	}
	return interfaceFrom(answer.NetworkInterface), nil
}

func (p *provider) Delete(ctx context.Context, id string) error {
	_, err := p.ec2.DeleteNetworkInterface(ctx, &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: &id})
	return translate(err)
}

func (p *provider) Attach(ctx context.Context, id, instance string, deviceIndex int) error {
	_, err := p.ec2.AttachNetworkInterface(ctx, &ec2.AttachNetworkInterfaceInput{
		NetworkInterfaceId: &id, InstanceId: &instance, DeviceIndex: sdk.Int32(int32(deviceIndex)),
	})
	return translate(err)
}

func (p *provider) Detach(ctx context.Context, attachment string) error {
	_, err := p.ec2.DetachNetworkInterface(ctx, &ec2.DetachNetworkInterfaceInput{AttachmentId: &attachment})
	return translate(err)
}

func (p *provider) DeleteWithInstance(ctx context.Context, id, attachment string) error {
	_, err := p.ec2.ModifyNetworkInterfaceAttribute(ctx, &ec2.ModifyNetworkInterfaceAttributeInput{
		NetworkInterfaceId: &id,
		Attachment:         &types.NetworkInterfaceAttachmentChanges{AttachmentId: &attachment, DeleteOnTermination: sdk.Bool(true)},
	})
	return translate(err)
}
