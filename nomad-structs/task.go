package structs

import (
	"cmp"
	"time"
)

// The hooks of a task's lifecycle block.
const (
	TaskLifecycleHookPrestart  = "prestart"
	TaskLifecycleHookPoststart = "poststart"
	TaskLifecycleHookPoststop  = "poststop"
)

// Task is one process or container.
// After Canonicalize, Resources, RestartPolicy, KillTimeout and LogConfig are not nil.
type Task struct {
	Name            string                 `hcl:"name,label"`
	Driver          string                 `hcl:"driver"`
	User            string                 `hcl:"user"`
	Config          map[string]any         `hcl:"config,block"` // the driver's own settings, as JSON values
	Env             map[string]string      `hcl:"env,block"`
	Meta            map[string]string      `hcl:"meta,block"`
	Lifecycle       *TaskLifecycle         `hcl:"lifecycle,block"`
	Constraints     []*Constraint          `hcl:"constraint,block"`
	Affinities      []*Affinity            `hcl:"affinity,block"`
	Resources       *Resources             `hcl:"resources,block"`
	RestartPolicy   *RestartPolicy         `hcl:"restart,block"`
	LogConfig       *LogConfig             `hcl:"logs,block"`
	Leader          bool                   `hcl:"leader"`
	KillTimeout     *time.Duration         `hcl:"kill_timeout"`
	KillSignal      string                 `hcl:"kill_signal"`
	ShutdownDelay   time.Duration          `hcl:"shutdown_delay"`
	Kind            string                 `hcl:"kind"`
	Services        []*Service             `hcl:"service,block"`
	Artifacts       []*TaskArtifact        `hcl:"artifact,block"`
	Templates       []*Template            `hcl:"template,block"`
	DispatchPayload *DispatchPayloadConfig `hcl:"dispatch_payload,block"`
	VolumeMounts    []*VolumeMount         `hcl:"volume_mount,block"`
	CSIPluginConfig *TaskCSIPluginConfig   `hcl:"csi_plugin,block"`
	ScalingPolicies []*ScalingPolicy       `hcl:"scaling,block"`
	Vault           *Vault                 `hcl:"vault,block"`
	Consul          *Consul                `hcl:"consul,block"`
	Secrets         []*Secret              `hcl:"secret,block"`
	Identity        *WorkloadIdentity      `hcl:"identity,block"` // the one named "default", or not named
	Identities      []*WorkloadIdentity    `hcl:"identity,block"` // the others
	Actions         []*Action              `hcl:"action,block"`
	Schedule        *TaskSchedule          `hcl:"schedule,block"`
}

// TaskLifecycle runs a task before or after the group's main tasks.
type TaskLifecycle struct {
	Hook    string `hcl:"hook"`
	Sidecar bool   `hcl:"sidecar"`
}

// LogConfig bounds the files that keep a task's output.
type LogConfig struct {
	MaxFiles      int   `hcl:"max_files,nonzero"`
	MaxFileSizeMB int   `hcl:"max_file_size,nonzero"`
	Disabled      bool  `hcl:"disabled"`
	Enabled       *bool `hcl:"enabled"` // the older spelling, which Canonicalize folds into Disabled
}

// Action is a command that an operator may run inside a task.
type Action struct {
	Name    string   `hcl:"name,label"`
	Command string   `hcl:"command"`
	Args    []string `hcl:"args"`
}

// TaskSchedule limits the hours in which a task runs.
type TaskSchedule struct {
	Cron *TaskScheduleCron `hcl:"cron,block"`
}

// TaskScheduleCron says when a scheduled task starts and ends.
type TaskScheduleCron struct {
	Start    string `hcl:"start"`
	End      string `hcl:"end"`
	Timezone string `hcl:"timezone"`
}

func (t *Task) canonicalize(job *Job, group *TaskGroup) {
	ensure(&t.Resources).canonicalize()
	ensure(&t.RestartPolicy).inherit(group.RestartPolicy)
	ensure(&t.LogConfig).canonicalize()
	fill(&t.KillTimeout, new(5*time.Second))
	if t.Vault != nil {
		t.Vault.canonicalize()
	}
	if t.CSIPluginConfig != nil {
		t.CSIPluginConfig.canonicalize()
	}
	canonicalizeEach(&t.Constraints, (*Constraint).canonicalize)
	canonicalizeEach(&t.Affinities, (*Affinity).canonicalize)
	canonicalizeEach(&t.Services, func(s *Service) { s.canonicalize(job.Name + "-" + group.Name + "-" + t.Name) })
	canonicalizeEach(&t.Artifacts, (*TaskArtifact).canonicalize)
	canonicalizeEach(&t.Templates, (*Template).canonicalize)
	canonicalizeEach(&t.VolumeMounts, (*VolumeMount).canonicalize)
	dropNil(&t.ScalingPolicies)
	dropNil(&t.Secrets)
	dropNil(&t.Identities)
	dropNil(&t.Actions)
}

func (l *LogConfig) canonicalize() {
	l.MaxFiles = cmp.Or(l.MaxFiles, 10)
	l.MaxFileSizeMB = cmp.Or(l.MaxFileSizeMB, 10)
	if l.Enabled != nil {
		l.Disabled = l.Disabled || !*l.Enabled
		l.Enabled = nil
	}
}
