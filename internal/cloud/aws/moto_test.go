package aws

import (
	"net/netip"
	"slices"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/testenv"
)

// The fake and the provider have one author. Moto is a second opinion on the wire format.
func TestTheWireFormatAgainstMoto(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "moto_server")
	if !testenv.Isolate(t) {
		return
	}
	testenv.Serve(t, "127.0.0.1:5000", "moto_server", "-H", "127.0.0.1", "-p", "5000")
	ctx, p := t.Context(), open(t, settingsFor("http://127.0.0.1:5000"), cloud.NewMetrics())
	api := p.(*provider).ec2
	network, err := api.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: sdk.String("10.0.0.0/16")})
	must.NoError(t, err)
	vpc := *network.Vpc.VpcId
	_, err = api.CreateSubnet(ctx, &ec2.CreateSubnetInput{VpcId: &vpc, CidrBlock: sdk.String("10.0.1.0/24"), AvailabilityZone: sdk.String(zone)})
	must.NoError(t, err)
	subnets, err := p.Subnets(ctx, vpc)
	must.NoError(t, err)
	must.Len(t, 1, subnets)
	subnet := subnets[0]
	must.True(t, subnet.Ready && subnet.Zone == zone && subnet.Gateway.String() == "10.0.1.1")

	launched, err := api.RunInstances(ctx, &ec2.RunInstancesInput{
		MinCount: sdk.Int32(1), MaxCount: sdk.Int32(1), InstanceType: "m5.large", SubnetId: &subnet.ID, ImageId: sdk.String("ami-12c6146b"),
	})
	must.NoError(t, err)
	instance := *launched.Instances[0].InstanceId
	instances, err := p.Instances(ctx, []string{instance, "i-00000000000000000"})
	must.NoError(t, err)
	must.Len(t, 1, instances)
	must.Len(t, 1, instances[0].Volumes)
	zones, err := p.VolumeZones(ctx, instances[0].Volumes[0])
	must.NoError(t, err)
	must.Eq(t, []string{zone}, zones)

	for name, want := range map[string]cloud.Limits{
		"m5.large":  {Interfaces: 3, Branches: 9, Slots: 27, SlotsShared: true},
		"m7i.large": {Interfaces: 3, Branches: 9, Slots: 32},
	} {
		limits, err := p.Limits(ctx, name)
		must.NoError(t, err)
		must.Eq(t, want, limits)
	}

	owner := cloud.Owner{Cluster: "c", Node: "n", Instance: instance, Alloc: "a"}
	created, err := p.Create(ctx, cloud.Request{Token: "a", Subnet: subnet.ID, Address: netip.MustParseAddr("10.0.1.77"), Owner: owner})
	must.NoError(t, err)
	only := func(filter cloud.Filter) cloud.Interface {
		listed, err := p.Interfaces(ctx, filter)
		must.NoError(t, err)
		must.Len(t, 1, listed)
		return listed[0]
	}
	found := only(cloud.Filter{Cluster: "c", Alloc: "a", VPC: vpc})
	must.Eq(t, owner, found.Owner)
	must.Eq(t, "10.0.1.77/32", found.Addresses[0].String())
	must.True(t, found.Idle)

	must.NoError(t, p.Attach(ctx, created.ID, instance, 1))
	attachment := only(cloud.Filter{ID: created.ID}).Attachment
	must.True(t, attachment.Settled && attachment.Instance == instance && attachment.DeviceIndex == 1, must.Sprint(attachment))
	attached, err := p.Interfaces(ctx, cloud.Filter{Instance: instance})
	must.NoError(t, err)
	must.True(t, slices.ContainsFunc(attached, func(i cloud.Interface) bool { return i.ID == created.ID }))
	must.NoError(t, p.DeleteWithInstance(ctx, created.ID, attachment.ID))
	must.NoError(t, p.Detach(ctx, attachment.ID))
	must.NoError(t, p.Delete(ctx, created.ID))
	must.Eq(t, cloud.NotFound, cloud.FaultOf(p.Delete(ctx, created.ID)))

	_, err = api.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{instance}})
	must.NoError(t, err)
	instances, err = p.Instances(ctx, []string{instance})
	must.NoError(t, err)
	must.True(t, instances[0].Terminated)
}
