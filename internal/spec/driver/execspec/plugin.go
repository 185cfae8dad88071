package execspec

// Unconfined is the SeccompProfile that filters nothing.
const Unconfined = "unconfined"

// Plugin is a node's plugin "exec" block.
type Plugin struct {
	// Runtime is the name or path of an OCI runtime. Empty means crun, or else runc.
	Runtime string
	// ChrootEnv maps the host's paths to where tasks see them, read-only. Empty means
	// /bin, /etc, /lib, /lib32, /lib64, /run/resolvconf, /sbin and /usr.
	ChrootEnv map[string]string
	// AllowCaps are the capabilities that tasks may hold, such as "net_raw", or "all".
	// Nil means those that a task has by default.
	AllowCaps []string
	// AllowHostModes has "pid" and "ipc" if tasks may share those namespaces with the host.
	AllowHostModes []string
	// PidsLimit is the most processes and threads of each task. Zero means 15% of the kernel's limit.
	PidsLimit int64
	// SeccompProfile is a file in Docker's form, or Unconfined. Empty means Docker's default profile.
	SeccompProfile string
	// PIDMode and IPCMode, "private" or "host", are for tasks that do not choose. Empty means "private".
	PIDMode, IPCMode string
	// CgroupParent holds the tasks' cgroups. Empty means "berth".
	CgroupParent string
	// NoPivotRoot is for a host whose root is a ramdisk. It weakens the isolation.
	NoPivotRoot bool
}

// RawPlugin is a node's plugin "raw_exec" block.
type RawPlugin struct {
	// Enabled permits new runs. Those from before it was unset are still managed.
	Enabled bool
	// DeniedEnvVars are kept from every task. A * in a name stands for any text.
	DeniedEnvVars []string
}
