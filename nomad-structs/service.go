package structs

import (
	"cmp"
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
	Connect           *ConsulConnect    `hcl:"connect,block"`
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

func (s *Service) canonicalize(defaultName string) {
	s.Name = cmp.Or(s.Name, defaultName)
	s.Provider = cmp.Or(s.Provider, "consul")
	s.AddressMode = cmp.Or(s.AddressMode, "auto")
	s.OnUpdate = cmp.Or(s.OnUpdate, "require_healthy")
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
