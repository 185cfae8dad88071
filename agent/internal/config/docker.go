package config

import (
	"fmt"
	"math"
	"os"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	"github.com/berth-scheduler/berth/internal/spec/driver/capability"
	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

func dockerFromEnvironment() *dockerconf.Plugin {
	if os.Getenv("DOCKER_HOST") == "" {
		return nil
	}
	return new(dockerconf.DefaultPlugin())
}

// dockerPlugin is the rule of the block. Even an empty one turns the driver on.
func (c *Config) dockerPlugin(d *rule.Decoder, key string, v document.Value) {
	if c.Client.Docker == nil {
		c.Client.Docker = new(dockerconf.DefaultPlugin())
	}
	rule.Block(dockerKeys(c.Client.Docker))(d, key, v)
}

func dockerKeys(p *dockerconf.Plugin) rule.Keys {
	return rule.Keys{"args": unused, "config": rule.Block(rule.Keys{
		"endpoint": rule.Set(&p.Endpoint, parseDockerEndpoint),
		"tls": rule.Block(rule.Keys{
			"cert": rule.Set(&p.TLSCert, parsePath),
			"key":  rule.Set(&p.TLSKey, parsePath),
			"ca":   rule.Set(&p.TLSCA, parsePath),
		}),
		"auth": rule.Block(rule.Keys{
			"config": rule.Set(&p.AuthConfig, parsePath), "helper": rule.Text(&p.AuthHelper),
			"namespaces": wholeList(&p.AuthNamespaces, parsePattern),
		}),

		"image_pull_timeout":    rule.Duration(&p.ImagePullTimeout),
		"pull_activity_timeout": rule.Duration(&p.PullActivityTimeout),

		"allow_privileged":  rule.Bool(&p.AllowPrivileged),
		"allow_caps":        wholeList(&p.AllowCaps, capability.Parse),
		"allow_runtimes":    wholeList(&p.AllowRuntimes, parseName),
		"allow_networks":    wholeList(&p.AllowNetworks, parsePattern),
		"allow_log_drivers": wholeList(&p.AllowLogDrivers, parsePattern),
		"volumes": rule.Block(rule.Keys{
			"enabled":      rule.Bool(&p.VolumesEnabled),
			"selinuxlabel": rule.Set(&p.SELinuxLabel, parseSELinuxLabel),
		}),
		"pids_limit":    rule.Integer(&p.PidsLimit, 0, math.MaxInt32),
		"oom_score_adj": rule.Integer(&p.OOMScoreAdj, 0, 1000),

		"extra_labels":           wholeList(&p.ExtraLabels, parseLabelPattern),
		"logging":                rule.Block(rule.Keys{"type": rule.Text(&p.LogDriver), "config": rule.TextMap(&p.LogOptions)}),
		"disable_log_collection": rule.Bool(&p.DisableLogCollection),

		"gc": rule.Block(rule.Keys{
			"image":       rule.Bool(&p.CollectImages),
			"image_delay": rule.Set(&p.ImageDelay, parseImageDelay),
			"container":   rule.Bool(&p.RemoveContainers),
			"dangling_containers": rule.Block(rule.Keys{
				"enabled": rule.Bool(&p.CollectDangling), "dry_run": rule.Bool(&p.DanglingDryRun),
				"period": rule.Duration(&p.DanglingPeriod), "creation_grace": unused,
			}),
		}),
	}.With(unused, `container_exists_attempts infra_image infra_image_pull_timeout nvidia_runtime
		windows_allow_insecure_container_admin`))}
}

// wholeList is the rule of a list that replaces the one before it, so that an allow list can shrink.
func wholeList[T any](target *[]T, parse func(string) (T, error)) rule.Rule {
	add := rule.Each(rule.Parsed(parse, func(item T) { *target = append(*target, item) }))
	return func(d *rule.Decoder, key string, v document.Value) {
		*target = nil
		add(d, key, v)
	}
}

var dockerEndpoint = regexp.MustCompile(`^(unix:///|tcp://).+`)

func parseDockerEndpoint(endpoint string) (string, error) {
	if !dockerEndpoint.MatchString(endpoint) {
		return "", fmt.Errorf(`%q is not an address such as "unix:///var/run/docker.sock" or "tcp://127.0.0.1:2376"`, endpoint)
	}
	return endpoint, nil
}

func parseSELinuxLabel(label string) (string, error) {
	if !strings.EqualFold(label, "z") {
		return "", fmt.Errorf(`%q is not "z" or "Z"`, label)
	}
	return label, nil
}

func parseLabelPattern(pattern string) (string, error) {
	if _, err := path.Match(pattern, ""); err != nil {
		return "", fmt.Errorf(`%q is not a name such as "job_name", or a pattern such as "task*"`, pattern)
	}
	return pattern, nil
}

func parseImageDelay(text string) (time.Duration, error) {
	delay, err := time.ParseDuration(text)
	if err != nil || delay < 0 {
		return 0, fmt.Errorf(`%q is not a duration such as "3m"`, text)
	}
	return delay, nil
}
