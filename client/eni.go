package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/cloud/aws/imds"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	instancePeriod  = 5 * time.Minute
	instanceTimeout = time.Minute
	devicesPeriod   = 2 * time.Second
)

// AWSConfig is the client's cloud "aws" block.
type AWSConfig struct {
	// IMDSEndpoint replaces the usual address of the instance metadata service.
	IMDSEndpoint string
}

// ENIConfig is the client's eni block. On AWS its zero value means dedicated ENIs,
// on a node that is not managed yet.
type ENIConfig struct {
	// Managed says whether the node gives out interfaces, until an operator says otherwise.
	Managed bool
	// Devices names spare interfaces, each of which is lent to one allocation at a time.
	Devices []string
	// Trunk asks for branch ENIs on a trunk.
	Trunk bool
	// Limit replaces the number of ENIs that the instance type allows, unless it is 0.
	Limit int64
	// AllowSecurityGroups and AllowSubnets are those that a job may name besides the node's own; "*" is any.
	AllowSecurityGroups, AllowSubnets []string
}

// Validate checks the block against the client's cloud block, which may be nil.
func (e ENIConfig) Validate(aws *AWSConfig) error {
	switch listed := len(e.Devices) > 0; {
	case e.Limit < 0:
		return errors.New("the eni block's limit must not be negative")
	case listed && (e.Trunk || e.Limit > 0):
		return errors.New("the eni block lists devices, so trunk and limit, which are for a cloud's ENIs, cannot apply: remove one or the other")
	case !listed && aws == nil && (e.Managed || e.Trunk || e.Limit > 0):
		return errors.New(`the eni block has no interfaces to give out: list devices, or add cloud "aws" {} to the client block`)
	}
	return nil
}

// startENI follows the fingerprint. It fails if the instance cannot be described,
// since a node without its zone and attributes would be taken for another kind.
func (c *Client) startENI() error {
	if c.config.AWS != nil {
		if err := c.reportInstance(context.Background()); err != nil {
			return fmt.Errorf(`ask the EC2 instance metadata service: %w: `+
				`enable IMDSv2, set imds_endpoint, or remove the client's cloud "aws" block`, err)
		}
	}
	c.reportENI()
	return nil
}

func (c *Client) reportInstance(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, instanceTimeout)
	defer cancel()
	layer, err := imds.New(c.config.AWS.IMDSEndpoint).Read(ctx)
	if err == nil {
		c.watcher.Report("aws", layer)
	}
	return err
}

func (c *Client) reportENI() {
	config := c.config.ENI
	eni := &structs.NodeENI{Way: structs.ENIDedicated, Limit: config.Limit, Managed: config.Managed}
	network := structs.NodeNetwork{Mode: structs.NetworkModeENI, TakesAddresses: true, NeedsAddresses: true}
	switch {
	case len(config.Devices) > 0:
		usable, problems := c.networking.manager.CountDevices()
		eni.Way, eni.Limit = structs.ENIDevice, int64(usable)
		if usable == 0 {
			network.Problem = strings.Join(problems, "; ")
		}
	case c.config.AWS == nil:
		return
	case config.Trunk:
		eni.Way = structs.ENIBranch
	}
	c.watcher.Report("eni", fingerprint.Layer{ENI: eni, Networks: []structs.NodeNetwork{network}})
}

// runENI keeps both layers current. A failure leaves the last one in place.
func (c *Client) runENI(ctx context.Context) {
	var instanceDue, devicesDue <-chan time.Time
	if c.config.AWS != nil {
		instanceDue = time.Tick(instancePeriod)
	}
	if len(c.config.ENI.Devices) > 0 {
		devicesDue = time.Tick(devicesPeriod)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-devicesDue:
			c.reportENI()
		case <-instanceDue:
			if err := c.reportInstance(ctx); err != nil && ctx.Err() == nil {
				c.config.Logger.Warn("cannot ask the instance metadata service; keeping its last answer", "error", err)
			}
		}
	}
}
