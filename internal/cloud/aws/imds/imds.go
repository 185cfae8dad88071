// Package imds describes the EC2 instance that it runs on, from IMDSv2.
package imds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdkmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/base/version"
	"github.com/berth-scheduler/berth/internal/cloud"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const longestAnswer = 64 << 10

// attributes has the paths that become attributes, under Nomad's names.
var attributes = map[string]string{
	"ami-id":                      "platform.aws.ami-id",
	"instance-life-cycle":         "platform.aws.instance-life-cycle",
	"instance-type":               "platform.aws.instance-type",
	"placement/availability-zone": "platform.aws.placement.availability-zone",
	"placement/region":            "platform.aws.placement.region",
	"hostname":                    "unique.platform.aws.hostname",
	"instance-id":                 "unique.platform.aws.instance-id",
	"local-hostname":              "unique.platform.aws.local-hostname",
	"local-ipv4":                  "unique.platform.aws.local-ipv4",
	"mac":                         "unique.platform.aws.mac",
	"public-hostname":             "unique.platform.aws.public-hostname",
	"public-ipv4":                 "unique.platform.aws.public-ipv4",
}

// Probe reads one metadata service.
type Probe struct{ client *imds.Client }

// New makes no call. Without an endpoint, the SDK's and its environment variables apply.
func New(endpoint string) *Probe {
	options := imds.Options{
		Endpoint: endpoint, EnableFallback: aws.FalseTernary, // never IMDSv1
		APIOptions: []func(*middleware.Stack) error{sdkmiddleware.AddUserAgentKeyValue("berth", version.Number)},
	}
	if endpoint != "" {
		options.ClientEnableState = imds.ClientEnabled
	}
	return &Probe{imds.New(options)}
}

// Read returns all that it needs, or an error.
func (p *Probe) Read(ctx context.Context) (fingerprint.Layer, error) {
	r := &reading{client: p.client}
	layer, values := fingerprint.Layer{Attributes: map[string]string{}}, map[string]string{}
	for path, attribute := range attributes {
		values[path] = r.get(ctx, path)
		if values[path] != "" {
			layer.Attributes[attribute] = values[path]
		}
	}
	primary := "network/interfaces/macs/" + values["mac"] + "/"
	layer.Zone = values["placement/availability-zone"]
	layer.Cloud = &structs.CloudInstance{
		Provider: cloud.AWS, InstanceID: values["instance-id"], InstanceType: values["instance-type"], Region: values["placement/region"],
		VPC: r.get(ctx, primary+"vpc-id"), Subnet: r.get(ctx, primary+"subnet-id"),
		SecurityGroups: slices.Sorted(strings.FieldsSeq(r.get(ctx, primary+"security-group-ids"))),
		Disks:          1, // the root, which is listed twice
	}
	for name := range strings.FieldsSeq(r.get(ctx, "block-device-mapping/")) {
		if strings.HasPrefix(name, "ebs") {
			layer.Cloud.Disks++
		}
	}
	if r.err == nil && slices.Contains([]string{layer.Cloud.InstanceID, layer.Cloud.InstanceType, layer.Cloud.VPC, layer.Zone}, "") {
		r.err = errors.New("it does not name the instance, its type, its VPC and its zone")
	}
	return layer, r.err
}

// reading stops at its first failure.
type reading struct {
	client *imds.Client
	err    error
}

// get returns "" for what the instance does not have.
func (r *reading) get(ctx context.Context, path string) string {
	if r.err != nil {
		return ""
	}
	answer, err := r.client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if refused, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && refused.HTTPStatusCode() == http.StatusNotFound {
		return ""
	}
	var text []byte
	if err == nil {
		defer answer.Content.Close()
		text, err = io.ReadAll(io.LimitReader(answer.Content, longestAnswer))
	}
	if err != nil {
		r.err = fmt.Errorf("read %s: %w", path, err)
	}
	return strings.TrimSpace(string(text))
}
