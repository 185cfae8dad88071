package jobcheck

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/artifact"
	"github.com/berth-scheduler/berth/internal/spec/template"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// files reviews what a group asks of its allocations' directories.
func (r *review) files(group *structs.TaskGroup) {
	for _, task := range group.Tasks {
		for _, template := range task.Templates {
			r.template(template)
		}
		for _, block := range task.Artifacts {
			r.artifact(block)
		}
	}
}

// templateTexts parses all of the job's at once, so that their number does not multiply the limits on that.
func (r *review) templateTexts() {
	var fields []*string
	var templates []template.Template
	for _, group := range r.job.TaskGroups {
		for _, task := range group.Tasks {
			for _, block := range task.Templates {
				fields = append(fields, &block.EmbeddedTmpl)
				templates = append(templates, template.Template{
					Name: path.Base(block.DestPath), Text: block.EmbeddedTmpl, LeftDelim: block.LeftDelim, RightDelim: block.RightDelim,
					Namespace: r.job.Namespace,
				})
			}
		}
	}
	faults, err := template.Check(templates)
	if err != nil {
		r.refuse(r.job, "the job's templates cannot be checked: "+err.Error())
	}
	for i, fault := range faults {
		if fault != "" {
			r.refuse(fields[i], fault)
		}
	}
}

func (r *review) template(block *structs.Template) {
	if block.EmbeddedTmpl != "" && block.SourcePath != "" {
		r.refuse(&block.SourcePath, "a template takes its text from data or from source: remove one")
	}
	if block.ChangeMode == "signal" {
		r.signal(&block.ChangeSignal)
	} else if block.ChangeSignal != "" {
		r.warn(&block.ChangeSignal, `change_signal has no effect without change_mode = "signal"`)
	}
	if block.ChangeScript != nil && block.ChangeMode != "script" {
		r.warn(block.ChangeScript, `change_script has no effect without change_mode = "script"`)
	}
	if block.VaultGrace != 0 {
		r.warn(&block.VaultGrace, "vault_grace has no effect: Berth does not use Vault")
	}
}

var nodeReference = regexp.MustCompile(structs.ReferencePattern)

// artifact leaves to the node whatever depends on a ${...} reference.
func (r *review) artifact(block *structs.TaskArtifact) {
	source, options := block.GetterSource, maps.Clone(block.GetterOptions)
	maps.DeleteFunc(options, func(_, value string) bool { return nodeReference.MatchString(value) })
	if at := nodeReference.FindStringIndex(source); at != nil {
		scheme, _, known := strings.Cut(source[:at[0]], "://")
		if !known {
			return
		}
		source = scheme + "://host/file"
		options = nil
	} else if block.GetterOptions["archive"] != options["archive"] {
		options["archive"] = artifact.Tar
	}
	if _, err := artifact.Parse(source, options); err != nil {
		r.refuse(&block.GetterSource, err.Error())
	}
}

func (r *review) hostname(group *structs.TaskGroup) {
	for _, network := range group.Networks {
		if i := slices.IndexFunc(group.Tasks, sharesHost); network.Hostname != "" && i >= 0 {
			r.warn(&network.Hostname, fmt.Sprintf("hostname has no effect on a %s task, which has the node's", group.Tasks[i].Driver))
		}
	}
}
