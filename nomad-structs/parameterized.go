package structs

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
