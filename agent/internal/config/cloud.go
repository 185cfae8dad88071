package config

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/client"
	"github.com/berth-scheduler/berth/internal/cloud"
)

// mostInterfaces is the number of VLANs.
const mostInterfaces = 4094

// awsBlock is the rule of a cloud block, whose one label names the provider.
func awsBlock(inner func() keys) rule {
	const example = `as in: cloud "aws" { ... }`
	labelled := entries(func(label string) rule {
		return func(d *decoder, key string, v value) {
			if label != cloud.AWS {
				d.fail(v.at, "%s is not a cloud that Berth knows: label the block, %s", key, example)
				return
			}
			block(inner())(d, key, v)
		}
	})
	return func(d *decoder, key string, v value) {
		if v.shape == object && len(v.fields) == 0 {
			d.fail(v.at, "%s needs a label, %s", key, example)
		}
		labelled(d, key, v)
	}
}

func (c *Config) serverCloudKeys() keys {
	if c.Server.CloudBlock == nil {
		c.Server.CloudBlock = cloud.DefaultSettings(cloud.AWS)
	}
	s := c.Server.CloudBlock
	return keys{
		"region":          set(&s.Region, matching(`^[a-z][a-z0-9-]*[0-9]$`, "a region such as us-east-1")),
		"endpoint":        set(&s.Endpoint, parseEndpoint),
		"qps":             set(&s.QPS, parseRate),
		"burst":           integer(&s.Burst, 1, 1_000_000),
		"subnets":         distinct(&s.Subnets, matching(`^subnet-\w+$`, "a subnet's ID such as subnet-0a1b2c")),
		"refresh_period":  set(&s.RefreshPeriod, parseCloudPeriod),
		"branch_cooldown": set(&s.BranchCooldown, parseCloudPeriod),
	}
}

func (c *Config) clientCloudKeys() keys {
	if c.Client.AWS == nil {
		c.Client.AWS = new(client.AWSConfig)
	}
	return keys{"imds_endpoint": set(&c.Client.AWS.IMDSEndpoint, parseEndpoint)}
}

func (c *Config) eniKeys() keys {
	eni := &c.Client.ENI
	return keys{
		"managed": boolean(&eni.Managed),
		"devices": distinct(&eni.Devices, matching(`^[^\s/:]{1,15}$`, "an interface's name such as eth1")),
		"trunk":   boolean(&eni.Trunk),
		"limit":   integer(&eni.Limit, 0, mostInterfaces),

		"allow_security_groups": replacedList(&eni.AllowSecurityGroups, matching(`^(\*|sg-\w+)$`, `a security group's ID such as sg-0a1b2c, or "*"`)),
		"allow_subnets":         replacedList(&eni.AllowSubnets, matching(`^(\*|subnet-\w+)$`, `a subnet's ID such as subnet-0a1b2c, or "*"`)),
	}
}

func (c *Config) checkENI(d *decoder) {
	if err := c.Client.ENI.Validate(c.Client.AWS); err != nil && c.Client.Enabled {
		d.fail(d.origins["client.eni"], "%w", err)
	}
}

// distinct is the rule of a list that keeps each value once.
func distinct(target *[]string, parse func(string) (string, error)) rule {
	return each(parsed(parse, func(item string) {
		if !slices.Contains(*target, item) {
			*target = append(*target, item)
		}
	}))
}

func matching(pattern, what string) func(string) (string, error) {
	return func(text string) (string, error) {
		if !regexp.MustCompile(pattern).MatchString(text) {
			return "", fmt.Errorf("%q is not %s", text, what)
		}
		return text, nil
	}
}

func parseEndpoint(text string) (string, error) {
	if parsed, err := url.Parse(text); err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return "", fmt.Errorf("%q is not a URL that starts with http:// or https://", text)
	}
	return text, nil
}

func parseCloudPeriod(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < time.Second || d > 24*time.Hour {
		return 0, fmt.Errorf(`%q is not a duration from 1s to 24h, such as "60s"`, text)
	}
	return d, nil
}
