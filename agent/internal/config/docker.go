package config

import (
	"fmt"
	"math"
	"os"
	"path"
	"regexp"
	"strings"
	"time"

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
func (c *Config) dockerPlugin(d *decoder, key string, v value) {
	if c.Client.Docker == nil {
		c.Client.Docker = new(dockerconf.DefaultPlugin())
	}
	block(dockerKeys(c.Client.Docker))(d, key, v)
}

func dockerKeys(p *dockerconf.Plugin) keys {
	return keys{"args": unused, "config": block(keys{
		"endpoint": set(&p.Endpoint, parseDockerEndpoint),
		"tls":      block(keys{"cert": set(&p.TLSCert, parsePath), "key": set(&p.TLSKey, parsePath), "ca": set(&p.TLSCA, parsePath)}),
		"auth": block(keys{
			"config": set(&p.AuthConfig, parsePath), "helper": text(&p.AuthHelper), "namespaces": wholeList(&p.AuthNamespaces, parsePattern),
		}),

		"image_pull_timeout":    duration(&p.ImagePullTimeout),
		"pull_activity_timeout": duration(&p.PullActivityTimeout),

		"allow_privileged":  boolean(&p.AllowPrivileged),
		"allow_caps":        wholeList(&p.AllowCaps, capability.Parse),
		"allow_runtimes":    wholeList(&p.AllowRuntimes, parseName),
		"allow_networks":    wholeList(&p.AllowNetworks, parsePattern),
		"allow_log_drivers": wholeList(&p.AllowLogDrivers, parsePattern),
		"volumes":           block(keys{"enabled": boolean(&p.VolumesEnabled), "selinuxlabel": set(&p.SELinuxLabel, parseSELinuxLabel)}),
		"pids_limit":        integer(&p.PidsLimit, 0, math.MaxInt32),
		"oom_score_adj":     integer(&p.OOMScoreAdj, 0, 1000),

		"extra_labels":           wholeList(&p.ExtraLabels, parseLabelPattern),
		"logging":                block(keys{"type": text(&p.LogDriver), "config": textMap(p.LogOptions)}),
		"disable_log_collection": boolean(&p.DisableLogCollection),

		"gc": block(keys{
			"image":       boolean(&p.CollectImages),
			"image_delay": set(&p.ImageDelay, parseImageDelay),
			"container":   boolean(&p.RemoveContainers),
			"dangling_containers": block(keys{
				"enabled": boolean(&p.CollectDangling), "dry_run": boolean(&p.DanglingDryRun),
				"period": duration(&p.DanglingPeriod), "creation_grace": unused,
			}),
		}),
	}.with(unused, `container_exists_attempts infra_image infra_image_pull_timeout nvidia_runtime
		windows_allow_insecure_container_admin`))}
}

// wholeList is the rule of a list that replaces the one before it, so that an allow list can shrink.
func wholeList[T any](target *[]T, parse func(string) (T, error)) rule {
	add := each(parsed(parse, func(item T) { *target = append(*target, item) }))
	return func(d *decoder, key string, v value) {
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
