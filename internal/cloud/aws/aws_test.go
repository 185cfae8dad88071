package aws

import (
	"net/url"
	"strings"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/version"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/cloud/aws/ec2fake"
)

func TestEveryPageIsReadAtTheConfiguredRate(t *testing.T) {
	t.Parallel()
	fake, settings := newCloud(t, ec2fake.Options{PageSize: 5})
	for range 48 {
		fake.AddInterface(ec2fake.Interface{Subnet: home})
	}
	settings.QPS, settings.Burst = 20, 3
	started := time.Now()
	listed, err := open(t, settings, cloud.NewMetrics()).Interfaces(t.Context(), cloud.Filter{VPC: vpc})
	must.NoError(t, err)
	must.Len(t, 48, listed)
	must.Eq(t, 11, fake.Calls("DescribeNetworkInterfaces")) // The first page is empty.
	must.GreaterEq(t, (11-3)*time.Second/20, time.Since(started))
	must.StrContains(t, fake.UserAgent(), "berth/"+version.Number)
}

func TestThrottledCallsAreRepeatedAndCounted(t *testing.T) {
	t.Parallel()
	fake, settings := newCloud(t, ec2fake.Options{})
	fake.Intercept(func(action string, _ url.Values, carryOut func() *ec2fake.Failure) *ec2fake.Failure {
		if fake.Calls(action) <= 2 {
			return ec2fake.Throttling
		}
		return carryOut()
	})
	metrics, registry := cloud.NewMetrics(), prometheus.NewRegistry()
	registry.MustRegister(metrics)
	must.Eq(t, cloud.NotFound, cloud.FaultOf(open(t, settings, metrics).Delete(t.Context(), "eni-0")))
	families, err := registry.Gather()
	must.NoError(t, err)
	counts := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.Metric {
			name := []string{family.GetName()}
			for _, label := range metric.Label {
				name = append(name, label.GetValue())
			}
			counts[strings.Join(name, " ")] = metric.Counter.GetValue()
		}
	}
	must.Eq(t, map[string]float64{
		"berth_cloud_throttled_total":                              2,
		"berth_cloud_calls_total DeleteNetworkInterface throttled": 2,
		"berth_cloud_calls_total DeleteNetworkInterface error":     1,
	}, counts)
}

func TestVolumeZones(t *testing.T) {
	t.Parallel()
	fake, settings := newCloud(t, ec2fake.Options{})
	fake.AddInstance(ec2fake.Instance{ID: "i-1", Type: "m5.large", Subnet: home})
	fake.AttachVolume("i-1", "vol-0a")
	p := open(t, settings, cloud.NewMetrics())
	for id, want := range map[string][]string{"vol-0a": {zone}, "aws://us-east-1f/vol-0a": {zone}, "projects/p/disks/d": nil} {
		zones, err := p.VolumeZones(t.Context(), id)
		must.NoError(t, err)
		must.Eq(t, want, zones)
	}
	must.Eq(t, 2, fake.Calls("DescribeVolumes"))
	_, err := p.VolumeZones(t.Context(), "vol-0b")
	must.Eq(t, errkind.Invalid, errkind.KindOf(err))
	fake.Intercept(func(string, url.Values, func() *ec2fake.Failure) *ec2fake.Failure { return unauthorized })
	_, err = p.VolumeZones(t.Context(), "vol-0a")
	must.Eq(t, errkind.Unavailable, errkind.KindOf(err))
}

func TestLimitsThatEC2GetsWrongOrLeavesOut(t *testing.T) {
	shared := types.InstanceTypeInfo{EbsInfo: &types.EbsInfo{MaximumEbsAttachments: sdk.Int32(31), AttachmentLimitType: types.AttachmentLimitTypeShared}}
	for name, want := range map[string]bool{"m5.metal": true, "m7g.metal": true, "m7i.metal-24xl": false, "r8g.metal-48xl": false} {
		must.Eq(t, cloud.Limits{Slots: 31, SlotsShared: want}, limitsFrom(name, shared), must.Sprint(name))
	}
	must.Eq(t, cloud.Limits{Slots: 39}, limitsFrom("m4.large", types.InstanceTypeInfo{Hypervisor: types.InstanceTypeHypervisorXen}))
	must.Eq(t, cloud.Limits{Interfaces: 8, Branches: 18, Slots: 27, SlotsShared: true}, limitsFrom("c5.xlarge", types.InstanceTypeInfo{
		NetworkInfo: &types.NetworkInfo{MaximumNetworkInterfaces: sdk.Int32(16), NetworkCards: []types.NetworkCardInfo{
			{NetworkCardIndex: sdk.Int32(0), MaximumNetworkInterfaces: sdk.Int32(8)}, {NetworkCardIndex: sdk.Int32(1), MaximumNetworkInterfaces: sdk.Int32(8)},
		}},
	}))
}
