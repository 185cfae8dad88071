package api

// AgentSelf answers GET /v1/agent/self.
type AgentSelf struct {
	Config AgentConfig `json:"config"`
	Member AgentMember `json:"member"`
	// Stats has "client" (with "node_id") on a client and "nomad" on a server.
	Stats map[string]map[string]string `json:"stats"`
}

// AgentConfig is the part of an agent's configuration that tools ask for.
type AgentConfig struct {
	NodeName    string
	Region      string
	Datacenter  string
	EnableDebug bool
	Server      struct{ Enabled bool }
	Client      struct{ Enabled bool }
	Version     struct{ Version string }
}

// AgentMember is a server.
type AgentMember struct {
	Name   string
	Addr   string
	Port   uint16
	Status string
	Tags   map[string]string
}

// ServerMembers answers GET /v1/agent/members.
type ServerMembers struct {
	ServerName   string
	ServerRegion string
	ServerDC     string
	Members      []AgentMember
}

// AgentHealth answers GET /v1/agent/health, for each role that the agent has.
type AgentHealth struct {
	Client *Health `json:"client,omitempty"`
	Server *Health `json:"server,omitempty"`
}

// Health is the state of one role.
type Health struct {
	OK      bool   `json:"ok"`
	Message string `json:"message"`
}
