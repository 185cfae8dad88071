package aws

import (
	"context"
	"regexp"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth-scheduler/berth/internal/cloud"
)

// The slots of a type for which EC2 gives no figure.
const (
	nitroSlots = 27
	xenSlots   = 39
)

// DescribeInstanceTypes has no limit for branches. These families share one series of them.
var (
	trunkFamilies  = strings.Fields("m5 c5 r5 m6i c6i r6i m6g c6g r6g m7i c7i r7i")
	branchesBySize = map[string]int64{"large": 9, "xlarge": 18, "2xlarge": 38, "4xlarge": 54}
	branchesByType = map[string]int64{"m5.24xlarge": 107}
)

// ownSlots matches the families whose volumes have slots of their own. EC2 calls
// those of some of their metal sizes shared.
var ownSlots = regexp.MustCompile(`^([mcr]7[ia]|[a-z]+([89]|\d\d)[a-z]*)\.metal`)

func (p *provider) Limits(ctx context.Context, instanceType string) (cloud.Limits, error) {
	var found []types.InstanceTypeInfo
	err := everyPage(func(token *string) (*string, error) {
		page, err := p.ec2.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{
			InstanceTypes: []types.InstanceType{types.InstanceType(instanceType)}, NextToken: token,
		})
		if err != nil {
			return nil, err
		}
		found = append(found, page.InstanceTypes...)
		return page.NextToken, nil
	})
	switch {
	case err != nil:
		return cloud.Limits{}, err
	case len(found) == 0:
		return cloud.Limits{}, &cloud.Error{Fault: cloud.Invalid, Message: "EC2 does not know the instance type " + instanceType}
	}
	return limitsFrom(instanceType, found[0]), nil
}

func limitsFrom(name string, info types.InstanceTypeInfo) cloud.Limits {
	limits := cloud.Limits{Branches: branchesByType[name], Slots: nitroSlots, SlotsShared: true}
	if family, size, _ := strings.Cut(name, "."); limits.Branches == 0 && slices.Contains(trunkFamilies, family) {
		limits.Branches = branchesBySize[size]
	}
	if network := info.NetworkInfo; network != nil {
		limits.Interfaces = int64(sdk.ToInt32(network.MaximumNetworkInterfaces))
		// That figure adds up all network cards, and interfaces go to the first.
		for _, card := range network.NetworkCards {
			if sdk.ToInt32(card.NetworkCardIndex) == 0 && card.MaximumNetworkInterfaces != nil {
				limits.Interfaces = int64(*card.MaximumNetworkInterfaces)
			}
		}
	}
	switch ebs := info.EbsInfo; {
	case info.Hypervisor == types.InstanceTypeHypervisorXen:
		limits.Slots, limits.SlotsShared = xenSlots, false
	case ebs != nil && ebs.MaximumEbsAttachments != nil:
		limits.Slots = int64(*ebs.MaximumEbsAttachments)
		limits.SlotsShared = ebs.AttachmentLimitType != types.AttachmentLimitTypeDedicated && !ownSlots.MatchString(name)
	}
	return limits
}
