package aws

import (
	"context"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth-scheduler/berth/internal/cloud"
)

const associationPageSize = 255

func (p *provider) PermitTrunking(ctx context.Context, created cloud.Interface) error {
	_, err := p.ec2.CreateNetworkInterfacePermission(ctx, &ec2.CreateNetworkInterfacePermissionInput{
		NetworkInterfaceId: &created.ID, AwsAccountId: &created.Account, Permission: types.InterfacePermissionTypeInstanceAttach,
	})
	return translate(err)
}

func (p *provider) Branches(ctx context.Context, trunk string) (found []cloud.Branch, err error) {
	err = everyPage(func(token *string) (*string, error) {
		page, err := p.ec2.DescribeTrunkInterfaceAssociations(ctx, &ec2.DescribeTrunkInterfaceAssociationsInput{
			Filters:    []types.Filter{filter("trunk-interface-association.trunk-interface-id", trunk)},
			MaxResults: sdk.Int32(associationPageSize), NextToken: token,
		})
		if err != nil {
			return nil, err
		}
		for _, a := range page.InterfaceAssociations {
			if sdk.ToString(a.TrunkInterfaceId) == trunk {
				found = append(found, cloud.Branch{
					Association: sdk.ToString(a.AssociationId), Interface: sdk.ToString(a.BranchInterfaceId),
					VLAN: int(sdk.ToInt32(a.VlanId)),
				})
			}
		}
		return page.NextToken, nil
	})
	return found, err
}

func (p *provider) Associate(ctx context.Context, id, trunk string, vlan int, token string) (string, error) {
	answer, err := p.ec2.AssociateTrunkInterface(ctx, &ec2.AssociateTrunkInterfaceInput{
		BranchInterfaceId: &id, TrunkInterfaceId: &trunk, VlanId: sdk.Int32(int32(vlan)), ClientToken: &token,
	})
	switch {
	case err != nil:
		return "", translate(err)
	case answer.InterfaceAssociation == nil:
		return "", &cloud.Error{Message: "EC2 answered AssociateTrunkInterface without an association"}
	}
	return sdk.ToString(answer.InterfaceAssociation.AssociationId), nil
}

func (p *provider) Disassociate(ctx context.Context, association string) error {
	input := &ec2.DisassociateTrunkInterfaceInput{AssociationId: &association, ClientToken: &association}
	_, err := p.ec2.DisassociateTrunkInterface(ctx, input)
	return translate(err)
}
