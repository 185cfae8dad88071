package config

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/client"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// mostInterfaces is the number of VLANs.
const mostInterfaces = 4094

// awsBlock is the rule of a cloud block, whose one label names the provider.
func awsBlock(inner func() rule.Keys) rule.Rule {
	const example = `as in: cloud "aws" { ... }`
	labelled := rule.Entries(func(label string) rule.Rule {
		return func(d *rule.Decoder, key string, v document.Value) {
			if label != cloud.AWS {
				d.Failf(v.At, "%s is not a cloud that Berth knows: label the block, %s", key, example)
				return
			}
			rule.Block(inner())(d, key, v)
		}
	})
	return func(d *rule.Decoder, key string, v document.Value) {
		if v.Shape == document.Object && len(v.Fields) == 0 {
			d.Failf(v.At, "%s needs a label, %s", key, example)
		}
		labelled(d, key, v)
	}
}

func (c *Config) serverCloudKeys() rule.Keys {
	if c.Server.CloudBlock == nil {
		c.Server.CloudBlock = cloud.DefaultSettings(cloud.AWS)
	}
	s := c.Server.CloudBlock
	return rule.Keys{
		"region":          rule.Set(&s.Region, matching(`^[a-z][a-z0-9-]*[0-9]$`, "a region such as us-east-1")),
		"endpoint":        rule.Set(&s.Endpoint, parseEndpoint),
		"qps":             rule.Set(&s.QPS, parseRate),
		"burst":           rule.Integer(&s.Burst, 1, 1_000_000),
		"subnets":         distinct(&s.Subnets, matching(`^subnet-\w+$`, "a subnet's ID such as subnet-0a1b2c")),
		"refresh_period":  rule.Set(&s.RefreshPeriod, parseCloudPeriod),
		"branch_cooldown": rule.Set(&s.BranchCooldown, parseCloudPeriod),
	}
}

func (c *Config) clientCloudKeys() rule.Keys {
	if c.Client.AWS == nil {
		c.Client.AWS = new(client.AWSConfig)
	}
	return rule.Keys{"imds_endpoint": rule.Set(&c.Client.AWS.IMDSEndpoint, parseEndpoint)}
}

func (c *Config) eniKeys() rule.Keys {
	eni := &c.Client.ENI
	return rule.Keys{
		"managed": rule.Bool(&eni.Managed),
		"devices": distinct(&eni.Devices, matching(`^[^\s/:]{1,15}$`, "an interface's name such as eth1")),
		"trunk":   rule.Bool(&eni.Trunk),
		"limit":   rule.Integer(&eni.Limit, 0, mostInterfaces),

		"allow_security_groups": replacedList(&eni.AllowSecurityGroups, parseAllowedGroup),
		"allow_subnets":         replacedList(&eni.AllowSubnets, parseAllowedSubnet),
	}
}

func (c *Config) checkENI(d *rule.Decoder) {
	if err := c.Client.ENI.Validate(c.Client.AWS); err != nil && c.Client.Enabled {
		d.Failf(d.Origins["client.eni"], "%v", err)
	}
}

// distinct is the rule of a list that keeps each value once.
func distinct(target *[]string, parse func(string) (string, error)) rule.Rule {
	return rule.Each(rule.Parsed(parse, func(item string) {
		if !slices.Contains(*target, item) {
			*target = append(*target, item)
		}
	}))
}

var (
	parseAllowedGroup  = matching(`^(\*|sg-\w+)$`, `a security group's ID such as sg-0a1b2c, or "*"`)
	parseAllowedSubnet = matching(`^(\*|subnet-\w+)$`, `a subnet's ID such as subnet-0a1b2c, or "*"`)
)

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
