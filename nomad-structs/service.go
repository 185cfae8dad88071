package structs

import (
	"cmp"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Service announces a port of a group or task under a name.
type Service struct {
	Name              string            `hcl:"name"`
	Provider          string            `hcl:"provider"`
	Cluster           string            `hcl:"cluster"`
	Kind              string            `hcl:"kind"`
	Tags              []string          `hcl:"tags"`
	CanaryTags        []string          `hcl:"canary_tags"`
	EnableTagOverride bool              `hcl:"enable_tag_override"`
	PortLabel         string            `hcl:"port"`
	AddressMode       string            `hcl:"address_mode"`
	Address           string            `hcl:"address"`
	TaskName          string            `hcl:"task"`
	OnUpdate          string            `hcl:"on_update"`
	Checks            []*ServiceCheck   `hcl:"check,block"`
	CheckRestart      *CheckRestart     `hcl:"check_restart,block"`
	Connect           *ConsulConnect    `hcl:"connect,block" usable:"2"`
	Meta              map[string]string `hcl:"meta,block"`
	CanaryMeta        map[string]string `hcl:"canary_meta,block"`
	TaggedAddresses   map[string]string `hcl:"tagged_addresses,block"`
	Identity          *WorkloadIdentity `hcl:"identity,block"`
	Weights           *ServiceWeights   `hcl:"weights,block"`
}

// ServiceCheck tests the health of a service.
type ServiceCheck struct {
	Name                   string              `hcl:"name"`
	Type                   string              `hcl:"type"`
	Command                string              `hcl:"command"`
	Args                   []string            `hcl:"args"`
	Path                   string              `hcl:"path"`
	Protocol               string              `hcl:"protocol"`
	Method                 string              `hcl:"method"`
	Header                 map[string][]string `hcl:"header,block"`
	Body                   string              `hcl:"body"`
	PortLabel              string              `hcl:"port"`
	Expose                 bool                `hcl:"expose"`
	AddressMode            string              `hcl:"address_mode"`
	Advertise              string              `hcl:"advertise"`
	Interval               time.Duration       `hcl:"interval"`
	Timeout                time.Duration       `hcl:"timeout"`
	InitialStatus          string              `hcl:"initial_status"`
	Notes                  string              `hcl:"notes"`
	TLSServerName          string              `hcl:"tls_server_name"`
	TLSSkipVerify          bool                `hcl:"tls_skip_verify"`
	CheckRestart           *CheckRestart       `hcl:"check_restart,block"`
	GRPCService            string              `hcl:"grpc_service"`
	GRPCUseTLS             bool                `hcl:"grpc_use_tls"`
	TaskName               string              `hcl:"task"`
	SuccessBeforePassing   int                 `hcl:"success_before_passing"`
	FailuresBeforeCritical int                 `hcl:"failures_before_critical"`
	FailuresBeforeWarning  int                 `hcl:"failures_before_warning"`
	OnUpdate               string              `hcl:"on_update"`
}

// CheckRestart restarts a task whose check keeps failing.
type CheckRestart struct {
	Limit          int            `hcl:"limit"`
	Grace          *time.Duration `hcl:"grace"`
	IgnoreWarnings bool           `hcl:"ignore_warnings"`
}

// ServiceWeights is a service's weight in DNS answers, by its health.
type ServiceWeights struct {
	Passing int `hcl:"passing"`
	Warning int `hcl:"warning"`
}

// AllServices yields the group's own services with a nil task, and then each task's.
func (g *TaskGroup) AllServices() iter.Seq2[*Task, *Service] {
	return func(yield func(*Task, *Service) bool) {
		for _, service := range g.Services {
			if !yield(nil, service) {
				return
			}
		}
		for _, task := range g.Tasks {
			for _, service := range task.Services {
				if !yield(task, service) {
					return
				}
			}
		}
	}
}

func (s *Service) canonicalize(defaultName string) {
	s.Name = cmp.Or(s.Name, defaultName)
	s.Provider = cmp.Or(s.Provider, "consul")
	s.AddressMode = cmp.Or(s.AddressMode, "auto")
	s.OnUpdate = cmp.Or(s.OnUpdate, "require_healthy")
	if proxy := s.Proxy(); proxy != nil {
		proxy.canonicalize()
	}
	canonicalizeEach(&s.Checks, func(c *ServiceCheck) {
		c.OnUpdate = cmp.Or(c.OnUpdate, s.OnUpdate)
		if from := s.CheckRestart; from != nil {
			restart := ensure(&c.CheckRestart)
			restart.Limit = cmp.Or(restart.Limit, from.Limit)
			restart.IgnoreWarnings = restart.IgnoreWarnings || from.IgnoreWarnings
			fill(&restart.Grace, from.Grace)
		}
		if c.CheckRestart != nil {
			fill(&c.CheckRestart.Grace, new(time.Second))
		}
	})
}

var (
	runtimeReference = regexp.MustCompile(ReferencePattern)
	dnsLabel         = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?$`)
)

func (s *Service) isGateway() bool { return s.Connect != nil && s.Connect.Gateway != nil }

// validate checks a service of the group or, if task is not nil, of that task.
func (s *Service) validate(v *validator, group *TaskGroup, task *Task) {
	if !dnsLabel.MatchString(runtimeReference.ReplaceAllString(s.Name, "x")) {
		hint := ""
		if dashed := strings.NewReplacer("_", "-", ".", "-", " ", "-").Replace(s.Name); dnsLabel.MatchString(dashed) {
			hint = ": did you mean " + strconv.Quote(dashed) + "?"
		}
		v.reportf(&s.Name, "the service name %q may hold only letters, digits and inner dashes, 63 at most%s", s.Name, hint)
	}
	v.oneOf(&s.Provider, "provider", "nomad", "consul")
	v.oneOf(&s.AddressMode, "address_mode", "auto", "host", "driver", "alloc", "alloc_ipv6")
	v.oneOf(&s.OnUpdate, "on_update", "require_healthy", "ignore_warnings", "ignore")
	if s.TaskName != "" && group.LookupTask(s.TaskName) == nil {
		v.reportf(&s.TaskName, "the service names task %q, which group %q does not have", s.TaskName, group.Name)
	}
	// A group's service may name a port that only the mesh or its driver knows.
	if task != nil {
		validatePortLabel(v, &s.PortLabel, group, task)
	}
	if s.Connect != nil && (task != nil || s.Provider != "consul") {
		v.reportf(s.Connect, `connect needs a service of the group, with provider = "consul"`)
	}
	for _, check := range s.Checks {
		check.validate(v, s)
		if task != nil {
			validatePortLabel(v, &check.PortLabel, group, task)
		}
	}
}

func validatePortLabel(v *validator, label *string, group *TaskGroup, task *Task) {
	if _, err := strconv.Atoi(*label); err == nil || *label == "" || group.hasPort(task, *label) {
		return
	}
	var known []string
	for _, network := range group.Networks {
		for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
			known = append(known, strconv.Quote(port.Label))
		}
	}
	remedy := "add it to the group's network block"
	if len(known) > 0 {
		remedy = "use " + strings.Join(known, " or ") + ", or " + remedy
	}
	v.reportf(label, "group %q has no port %q: %s", group.Name, *label, remedy)
}

func (c *ServiceCheck) validate(v *validator, service *Service) {
	kind := strings.ToLower(c.Type)
	switch {
	case kind == "http" && c.Path == "":
		v.reportf(c, `an http check needs a path: add one, such as path = "/health"`)
	case kind == "http" || kind == "tcp":
	case service.Provider == "nomad":
		v.oneOf(&c.Type, `the type of a check with provider "nomad"`, "http", "tcp")
	case kind == "script":
		v.require(&c.Command, "script check", "command")
	case kind != "grpc":
		v.oneOf(&c.Type, "the type of a check", "http", "tcp", "grpc", "script")
	}
	atLeast(v, &c.Interval, "the interval of a check", time.Second)
	atLeast(v, &c.Timeout, "the timeout of a check", time.Second)
	v.oneOf(&c.InitialStatus, "initial_status", "", "passing", "warning", "critical")
	v.oneOf(&c.AddressMode, "address_mode", "", "host", "driver", "alloc", "alloc_ipv6")
	v.oneOf(&c.OnUpdate, "on_update", "require_healthy", "ignore_warnings", "ignore")
	atLeast(v, &c.SuccessBeforePassing, "success_before_passing", 0)
	atLeast(v, &c.FailuresBeforeCritical, "failures_before_critical", 0)
	atLeast(v, &c.FailuresBeforeWarning, "failures_before_warning", 0)
	if c.CheckRestart != nil {
		atLeast(v, &c.CheckRestart.Limit, "limit", 0)
		atLeast(v, c.CheckRestart.Grace, "grace", 0)
	}
}
