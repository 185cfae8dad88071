package config

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client"
	"github.com/berth-scheduler/berth/internal/cloud"
)

func TestCloudBlocks(t *testing.T) {
	c, err := load(t, true, "a.hcl", "")
	must.NoError(t, err)
	must.Nil(t, c.Server.CloudBlock)
	must.Nil(t, c.Client.AWS)

	want := cloud.Settings{Provider: "aws", Region: "eu-west-1", QPS: 2.5, Burst: 18, Subnets: []string{"subnet-1"}, RefreshPeriod: time.Minute, BranchCooldown: time.Minute}
	for name, text := range map[string]string{
		"a.hcl": `server {
		  cloud "aws" {
		    region  = "eu-west-1"
		    qps     = 2.5
		    subnets = ["subnet-1", "subnet-1"]
		  }
		}
		client {
		  cloud "aws" {}
		  eni { trunk = true }
		}`,
		"a.json": `{"server": {"cloud": [{"aws": {"region": "eu-west-1", "qps": 2.5, "subnets": ["subnet-1"]}}]},
			"client": {"cloud": {"aws": {}}, "eni": {"trunk": true}}}`,
	} {
		c, err = load(t, true, name, text)
		must.NoError(t, err)
		must.Eq(t, want, *c.Server.CloudBlock)
		must.NotNil(t, c.Client.AWS)
		must.Eq(t, client.ENIConfig{Trunk: true}, c.Client.ENI)
	}
}

func TestCloudMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"server {\ncloud {}\n}":                                  "needs a label",
		"server {\ncloud { region = \"us-east-1\" }\n}":          "label the block",
		"server {\ncloud \"aws\" { region = \"us-east-1a\" }\n}": "is not a region",
		"server {\ncloud \"aws\" { qps = 0 }\n}":                 "positive number",
		"server {\ncloud \"aws\" { endpoint = \"ec2:443\" }\n}":  "is not a URL",
		"server {\ncloud \"aws\" { refresh_period = 60 }\n}":     "from 1s to 24h",
		"server {\ncloud \"aws\" { regoin = \"a\" }\n}":          `did you mean "region"?`,
		"client {\neni { managed = true }\n}":                    "list devices, or add cloud",
		"client {\neni { devices = [\"eth1 eth2\"] }\n}":         "is not an interface's name",
		"client {\neni {\ndevices = [\"a\"]\ntrunk = true\n}\n}": "remove one or the other",
	} {
		_, err := load(t, true, "a.hcl", text)
		must.ErrorContains(t, err, want)
	}
}

func TestWhatANodeAllowsItsENIs(t *testing.T) {
	c, err := load(t, true, "a.hcl", `client { cloud "aws" {} eni { allow_security_groups = ["sg-1"] allow_subnets = ["*"] } }`)
	must.NoError(t, err)
	must.Eq(t, []string{"sg-1"}, c.Client.ENI.AllowSecurityGroups)
	must.Eq(t, []string{"*"}, c.Client.ENI.AllowSubnets)
	_, err = load(t, true, "a.hcl", `client { eni { allow_security_groups = ["web"] } }`)
	must.ErrorContains(t, err, "not a security group's ID")
}
