package structs

import (
	"cmp"
	"path"
	"slices"
	"strings"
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

func (t *Task) validate(v *validator, group *TaskGroup) {
	t.validateName(v)
	if t.Driver == "" {
		v.reportf(&t.Driver, `task %q names no driver: add one, such as driver = "raw_exec"`, t.Name)
	}
	atLeast(v, t.KillTimeout, "kill_timeout", 0)
	atLeast(v, &t.ShutdownDelay, "shutdown_delay", 0)
	validateEnvironment(v, &t.Env, "env")
	validateEnvironment(v, &t.Meta, "meta")
	if t.Lifecycle != nil {
		v.oneOf(&t.Lifecycle.Hook, "hook", TaskLifecycleHookPrestart, TaskLifecycleHookPoststart, TaskLifecycleHookPoststop)
	}
	validatePlacement(v, t.Constraints, t.Affinities, nil)
	for _, c := range t.Constraints {
		if c.isDistinct() {
			v.reportf(c, "%s does not apply to a task: move the constraint to the group or the job", c.Operand)
		}
	}
	if t.Resources != nil {
		t.Resources.validate(v)
	}
	if t.RestartPolicy != nil && !t.RestartPolicy.sameLimits(group.RestartPolicy) {
		t.RestartPolicy.validate(v)
	}
	if t.LogConfig != nil {
		t.LogConfig.validate(v, group.EphemeralDisk)
	}
	for _, service := range t.Services {
		service.validate(v, group, t)
	}
	t.validateFiles(v, group)
	t.validateSecrets(v)
	t.validateActions(v)
}

// validateName keeps the name usable as the task's directory.
func (t *Task) validateName(v *validator) {
	const maxLength = 200 // leaves room for the suffixes of log files
	switch {
	case t.Name == "":
		v.reportf(t, "a task needs a name")
	case strings.ContainsAny(t.Name, "/\\\x00"):
		v.reportf(t, "the task name %q holds a slash or a null character, but must serve as a directory name", t.Name)
	case t.Name == "alloc" || t.Name == "." || t.Name == "..":
		v.reportf(t, "the task name %q is taken by a directory of the allocation: choose another", t.Name)
	case t.Name[0] == '.':
		v.reportf(t, "the task name %q begins with a dot, as the node's own files in the allocation's directory do: choose another", t.Name)
	case len(t.Name) > maxLength:
		v.reportf(t, "a task name may be at most %d bytes long, since it serves as a directory name", maxLength)
	}
}

func (t *Task) validateFiles(v *validator, group *TaskGroup) {
	for _, artifact := range t.Artifacts {
		artifact.validate(v)
	}
	destinations := nameSet{}
	for _, template := range t.Templates {
		template.validate(v)
		if template.DestPath != "" && destinations.repeats(template.DestPath) {
			v.reportf(&template.DestPath, "two templates have the destination %q: change one", template.DestPath)
		}
	}
	for _, mount := range t.VolumeMounts {
		mount.validate(v, group)
	}
	if t.DispatchPayload != nil {
		validateInsideAlloc(v, &t.DispatchPayload.File, "file")
	}
	if plugin := t.CSIPluginConfig; plugin != nil {
		v.require(&plugin.ID, "csi_plugin", "id")
		v.oneOf(&plugin.Type, "the plugin type", "node", "controller", "monolith")
	}
}

func (t *Task) validateActions(v *validator) {
	names := nameSet{}
	for _, action := range t.Actions {
		v.require(&action.Command, "action", "command")
		if names.repeats(action.Name) {
			v.reportf(action, "two actions are named %q: rename one", action.Name)
		}
	}
}

func (l *LogConfig) validate(v *validator, disk *EphemeralDisk) {
	between(v, &l.MaxFiles, "max_files", 1, maxAmount)
	between(v, &l.MaxFileSizeMB, "max_file_size (MB)", 1, maxAmount)
	if need := int64(l.MaxFiles) * int64(l.MaxFileSizeMB); !l.Disabled && disk != nil && need >= int64(disk.SizeMB) {
		v.reportf(l, "the logs may take %d MB (%d files of %d MB), which must be less than the group's %d MB of disk: "+
			"keep fewer logs or raise the size in ephemeral_disk", need, l.MaxFiles, l.MaxFileSizeMB, disk.SizeMB)
	}
}

// validateEnvironment reports entries that no process environment can hold.
func validateEnvironment(v *validator, entries *map[string]string, block string) {
	var bad []string
	for key, value := range *entries {
		if strings.ContainsRune(key, 0) || strings.ContainsRune(value, 0) {
			bad = append(bad, key)
		}
	}
	if len(bad) > 0 {
		v.reportf(entries, "the %s entry %q holds a null character, which an environment variable cannot", block, slices.Min(bad))
	}
}

// validateInsideAlloc reports a path that, read from a task's directory, leaves the allocation's.
func validateInsideAlloc(v *validator, field *string, name string) {
	if joined := path.Join("task", *field); joined == ".." || strings.HasPrefix(joined, "../") {
		v.reportf(field, "%s %q leads out of the allocation's directory", name, *field)
	}
}
