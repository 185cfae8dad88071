package structs

import "slices"

// ParameterizedJobConfig makes a batch job a pattern that is dispatched with input.
type ParameterizedJobConfig struct {
	Payload      string   `hcl:"payload"`
	MetaRequired []string `hcl:"meta_required"`
	MetaOptional []string `hcl:"meta_optional"`
}

// DispatchPayloadConfig says where a task finds the payload of its dispatch.
type DispatchPayloadConfig struct {
	File string `hcl:"file"`
}

func (p *ParameterizedJobConfig) validate(v *validator) {
	if !v.job.isBatch() {
		v.reportf(p, `only batch and sysbatch jobs can be parameterized, and this is a %s job: set type = "batch"`, v.job.Type)
	}
	v.oneOf(&p.Payload, "payload", "optional", "required", "forbidden")
	for _, key := range p.MetaOptional {
		if slices.Contains(p.MetaRequired, key) {
			v.reportf(&p.MetaOptional, "%q is in both meta_required and meta_optional: remove one", key)
		}
	}
}
