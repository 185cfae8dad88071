package structs

import (
	"cmp"
	"path"
)

// TaskArtifact is something to download before a task starts.
type TaskArtifact struct {
	GetterSource   string            `hcl:"source"`
	GetterOptions  map[string]string `hcl:"options,block"`
	GetterHeaders  map[string]string `hcl:"headers,block"`
	GetterMode     string            `hcl:"mode"`
	GetterInsecure bool              `hcl:"insecure"`
	RelativeDest   string            `hcl:"destination"`
	Chown          bool              `hcl:"chown"`
}

func (a *TaskArtifact) canonicalize() {
	a.GetterMode = cmp.Or(a.GetterMode, "any")
	if a.GetterMode == "file" {
		a.RelativeDest = cmp.Or(a.RelativeDest, "local/"+path.Base(a.GetterSource))
	}
	a.RelativeDest = cmp.Or(a.RelativeDest, "local/")
}

func (a *TaskArtifact) validate(v *validator) {
	v.require(&a.GetterSource, "artifact", "source")
	v.oneOf(&a.GetterMode, "the artifact's mode", "any", "file", "dir")
	validateInsideAlloc(v, &a.RelativeDest, "destination")
}
