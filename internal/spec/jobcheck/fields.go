package jobcheck

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// fields sorts the fields of one block. A field that is listed nowhere is refused,
// so one that is added to the job specification cannot be silently ignored.
type fields struct {
	run     string            // honoured, or checked by value; the blocks among them are walked
	whole   string            // honoured or checked by value, and not walked
	refused map[string]string // with what to do instead, if anything
}

const (
	useDisconnect = `use the "disconnect" block`
	useVariables  = `Berth does not use Vault or other secret stores, so store the values with "berth var put" ` +
		"and read them with nomadVar in a template"
)

var blocks = map[reflect.Type]fields{
	reflect.TypeFor[structs.Job](): {
		run: `ID Name Region Namespace Type Priority AllAtOnce Datacenters NodePool Constraints Affinities Spreads
			TaskGroups Reschedule Meta UI Stop ConsulNamespace VaultNamespace`,
		// Update and Migrate count where the groups inherit them. The last two are checked by Job.Validate.
		// The others are the server's record.
		whole: `Update Migrate ParentID NomadTokenID Status StatusDescription Stable Version VersionTag SubmitTime
			CreateIndex ModifyIndex JobModifyIndex Periodic ParameterizedJob`,
		refused: map[string]string{
			"Multiregion": "submit the job to each cluster",
			"Dispatched":  "dispatch its parent again", "DispatchIdempotencyToken": "", "Payload": "",
		},
	},
	reflect.TypeFor[structs.TaskGroup](): {
		run: `Name Count Constraints Affinities Spreads Tasks Networks RestartPolicy ReschedulePolicy Update
			EphemeralDisk Scaling Meta ShutdownDelay Disconnect Services`,
		whole: "Migrate Volumes Consul",
		refused: map[string]string{
			"StopAfterClientDisconnect": useDisconnect,
			"MaxClientDisconnect":       useDisconnect, "PreventRescheduleOnLost": useDisconnect,
		},
	},
	reflect.TypeFor[structs.Task](): {
		run: `Artifacts Templates DispatchPayload
			Actions Name Driver User Config Env Meta Lifecycle Constraints Affinities Resources RestartPolicy LogConfig
			Leader KillTimeout KillSignal ShutdownDelay Identity Identities Services`,
		whole: "VolumeMounts CSIPluginConfig Consul ScalingPolicies",
		refused: map[string]string{
			"Vault": useVariables, "Secrets": useVariables,
			"Kind":     "it marks a proxy or gateway of Consul, which Berth does not use",
			"Schedule": "start the work from a periodic job",
		},
	},
	reflect.TypeFor[structs.Action](): {run: "Name Command Args"},
	reflect.TypeFor[structs.Resources](): {
		run: "CPU Cores MemoryMB MemoryMaxMB SecretsMB Networks",
		refused: map[string]string{
			"Devices": "choose the nodes with a constraint",
			"DiskMB":  "ask for a size in the group's ephemeral_disk",
			"IOPS":    "", "NUMA": "",
		},
	},
	reflect.TypeFor[structs.NetworkResource](): {
		run: "Mode Hostname MBits DNS ReservedPorts DynamicPorts CNI Bandwidth",
		refused: map[string]string{
			"Device": "name a host_network in each port",
			"CIDR":   "", "IP": "",
		},
	},
	reflect.TypeFor[structs.Bandwidth]():     {run: "Ingress Egress"},
	reflect.TypeFor[structs.EphemeralDisk](): {run: "SizeMB Sticky Migrate"},
	reflect.TypeFor[structs.Template](): {
		run: `SourcePath DestPath EmbeddedTmpl ChangeMode ChangeScript ChangeSignal Once Splay Perms Uid Gid
			LeftDelim RightDelim Envvars VaultGrace Wait ErrMissingKey`,
	},
	reflect.TypeFor[structs.ChangeScript]():          {run: "Command Args Timeout FailOnError"},
	reflect.TypeFor[structs.WaitConfig]():            {run: "Min Max"},
	reflect.TypeFor[structs.DispatchPayloadConfig](): {run: "File"},
	reflect.TypeFor[structs.TaskArtifact](): {
		run: "GetterSource GetterOptions GetterHeaders GetterMode GetterInsecure RelativeDest Chown",
	},
	reflect.TypeFor[structs.ScalingPolicy](): {
		run: "Min Max Enabled Policy Type ID Namespace Target CreateIndex ModifyIndex",
	},
	reflect.TypeFor[structs.WorkloadIdentity](): {
		run:     "Name Audience ChangeMode ChangeSignal Env File Filepath TTL",
		refused: map[string]string{"ServiceName": ""},
	},
	reflect.TypeFor[structs.Service](): {
		run: `Name Provider Cluster Kind Tags CanaryTags EnableTagOverride PortLabel AddressMode Address TaskName OnUpdate
			Checks Meta CanaryMeta TaggedAddresses`,
		whole: "CheckRestart Connect Identity Weights",
	},
	reflect.TypeFor[structs.ServiceCheck](): {
		run: `Name Type Command Args Path Protocol Method Header Body PortLabel Expose AddressMode Advertise Interval Timeout
			InitialStatus Notes TLSServerName TLSSkipVerify GRPCService GRPCUseTLS TaskName SuccessBeforePassing
			FailuresBeforeCritical FailuresBeforeWarning OnUpdate`,
		whole: "CheckRestart",
	},
	reflect.TypeFor[structs.DisconnectStrategy](): {run: "LostAfter StopOnClientAfter Replace Reconcile"},
	// Deployments go by health, for system jobs too, so Stagger has nothing to pace.
	reflect.TypeFor[structs.UpdateStrategy](): {
		run: "MaxParallel Canary AutoRevert AutoPromote Stagger HealthCheck MinHealthyTime HealthyDeadline ProgressDeadline",
	},
	reflect.TypeFor[structs.RestartPolicy]():    {run: "Attempts Interval Delay Mode RenderTemplates"},
	reflect.TypeFor[structs.ReschedulePolicy](): {run: "Attempts Interval Delay DelayFunction MaxDelay Unlimited"},
	reflect.TypeFor[structs.Constraint]():       {run: "LTarget RTarget Operand"},
	reflect.TypeFor[structs.Affinity]():         {run: "LTarget RTarget Operand Weight"},
	reflect.TypeFor[structs.Spread]():           {run: "Attribute Weight SpreadTarget"},
	reflect.TypeFor[structs.SpreadTarget]():     {run: "Value Percent"},
	reflect.TypeFor[structs.Port]():             {run: "Label Value To HostNetwork IgnoreCollision"},
	reflect.TypeFor[structs.DNSConfig]():        {run: "Servers Searches Options"},
	reflect.TypeFor[structs.CNIConfig]():        {run: "Args"},
	reflect.TypeFor[structs.TaskLifecycle]():    {run: "Hook Sidecar"},
	reflect.TypeFor[structs.LogConfig]():        {run: "MaxFiles MaxFileSizeMB Disabled Enabled"},
	reflect.TypeFor[structs.JobUIConfig]():      {run: "Description Links"},
	reflect.TypeFor[structs.JobUILink]():        {run: "Label URL"},
}

// step is what the walk does at one field: report refusal, or without one look inside.
type step struct {
	index   int
	refusal string
}

var steps = sync.OnceValue(func() map[reflect.Type][]step {
	all := map[reflect.Type][]step{}
	var plan func(reflect.Type)
	plan = func(block reflect.Type) {
		sorted := blocks[block]
		all[block] = nil
		for field := range block.Fields() {
			switch inner := blockType(field.Type); {
			case slices.Contains(strings.Fields(sorted.whole), field.Name):
			case !slices.Contains(strings.Fields(sorted.run), field.Name):
				all[block] = append(all[block], step{field.Index[0], refusal(field, sorted.refused[field.Name])})
			case inner != nil:
				all[block] = append(all[block], step{index: field.Index[0]})
				plan(inner)
			}
		}
	}
	plan(reflect.TypeFor[structs.Job]())
	return all
})

// blockType returns the struct that a field of type t holds, or nil.
func blockType(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	return t
}

func refusal(field reflect.StructField, instead string) string {
	name, kind, _ := strings.Cut(field.Tag.Get("hcl"), ",")
	what := `the "` + name + `" setting`
	switch {
	case name == "":
		what = "the field " + field.Name
	case kind == "block":
		what = `the "` + name + `" block`
	}
	if instead != "" {
		instead = "; " + instead
	}
	return what + notYet + ": remove it" + instead
}

// walk refuses every field below v that is set and does not run.
func (r *review) walk(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			r.walk(v.Elem())
		}
	case reflect.Slice:
		for i := range v.Len() {
			r.walk(v.Index(i))
		}
	case reflect.Struct:
		for _, s := range steps()[v.Type()] {
			if field := v.Field(s.index); s.refusal == "" {
				r.walk(field)
			} else if isSet(field) {
				r.refuse(field.Addr().Interface(), s.refusal)
			}
		}
	}
}

func isSet(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() > 0
	}
	return !v.IsZero()
}
