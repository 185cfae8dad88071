package aws

import (
	"context"
	"net/netip"
	"regexp"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/cloud"
)

const (
	pageSize = 1000
	// filterValues is the most that one call's filters may have.
	filterValues = 200
)

func filter(name string, values ...string) types.Filter {
	return types.Filter{Name: sdk.String(name), Values: values}
}

// Instances uses a filter, since a list of IDs fails as a whole if one is unknown.
func (p *provider) Instances(ctx context.Context, ids []string) (found []cloud.Instance, err error) {
	for some := range slices.Chunk(ids, filterValues) {
		err := everyPage(func(token *string) (*string, error) {
			page, err := p.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{
				Filters: []types.Filter{filter("instance-id", some...)}, MaxResults: sdk.Int32(pageSize), NextToken: token,
			})
			if err != nil {
				return nil, err
			}
			for _, reservation := range page.Reservations {
				for _, instance := range reservation.Instances {
					found = append(found, instanceFrom(instance))
				}
			}
			return page.NextToken, nil
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

func instanceFrom(described types.Instance) cloud.Instance {
	instance := cloud.Instance{ID: sdk.ToString(described.InstanceId)}
	if state := described.State; state != nil {
		instance.Terminated = state.Name == types.InstanceStateNameTerminated
		instance.Ending = instance.Terminated || state.Name == types.InstanceStateNameShuttingDown
	}
	for _, mapping := range described.BlockDeviceMappings {
		if mapping.Ebs != nil && mapping.Ebs.Status != types.AttachmentStatusDetached {
			instance.Volumes = append(instance.Volumes, sdk.ToString(mapping.Ebs.VolumeId))
		}
	}
	return instance
}

func (p *provider) Subnets(ctx context.Context, vpc string) (found []cloud.Subnet, err error) {
	err = everyPage(func(token *string) (*string, error) {
		page, err := p.ec2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{
			Filters: []types.Filter{filter("vpc-id", vpc)}, MaxResults: sdk.Int32(pageSize), NextToken: token,
		})
		if err != nil {
			return nil, err
		}
		for _, subnet := range page.Subnets {
			cidr, err := netip.ParsePrefix(sdk.ToString(subnet.CidrBlock))
			if err != nil {
				continue // It has only IPv6.
			}
			// AWS keeps the first four addresses and the last. The second is the router.
			first := cidr.Masked().Addr()
			router := first.Next()
			found = append(found, cloud.Subnet{
				ID: sdk.ToString(subnet.SubnetId), VPC: sdk.ToString(subnet.VpcId), Zone: sdk.ToString(subnet.AvailabilityZone),
				CIDR: cidr.Masked(), Gateway: router, Ready: subnet.State == types.SubnetStateAvailable,
				Reserved: []netip.Addr{first, router, router.Next(), router.Next().Next(), netipx.PrefixLastIP(cidr)},
			})
		}
		return page.NextToken, nil
	})
	return found, err
}

// volumeID also matches the form in which Kubernetes writes it.
var volumeID = regexp.MustCompile(`^(?:aws://[a-z0-9-]*/)?(vol-[0-9a-f]+)$`)

func (p *provider) VolumeZones(ctx context.Context, externalID string) ([]string, error) {
	match := volumeID.FindStringSubmatch(externalID)
	if match == nil {
		return nil, nil
	}
	answer, err := p.ec2.DescribeVolumes(ctx, &ec2.DescribeVolumesInput{VolumeIds: match[1:]})
	err = translate(err)
	switch {
	case cloud.FaultOf(err) == cloud.NotFound, cloud.FaultOf(err) == cloud.Invalid, err == nil && len(answer.Volumes) == 0:
		return nil, errkind.New(errkind.Invalid, "EC2 has no volume %s in the servers' account and region: "+
			"correct the ID, or list the volume's zones", match[1])
	case err != nil:
		return nil, errkind.New(errkind.Unavailable, "cannot learn the zone of %s: %w: try again, or list the volume's zones",
			match[1], err)
	}
	return []string{sdk.ToString(answer.Volumes[0].AvailabilityZone)}, nil
}
