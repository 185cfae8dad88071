package jobcheck

import (
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func checkFiles(t *testing.T, templates []*structs.Template, artifacts []*structs.TaskArtifact) error {
	task := &structs.Task{Name: "t", Driver: "raw_exec", Config: map[string]any{"command": "true"}, Templates: templates, Artifacts: artifacts}
	job := &structs.Job{ID: "j", TaskGroups: []*structs.TaskGroup{{Name: "g", Tasks: []*structs.Task{task}}}}
	job.Canonicalize()
	must.NoError(t, job.Validate())
	_, err := runnable(job)
	return err
}

func TestTemplatesAreReviewed(t *testing.T) {
	check := func(template structs.Template) error {
		template.DestPath = "local/a"
		return checkFiles(t, []*structs.Template{&template}, nil)
	}
	must.NoError(t, check(structs.Template{EmbeddedTmpl: `{{ nomadVar "a" }}`}))
	must.NoError(t, check(structs.Template{SourcePath: "local/a.tpl"}))
	must.ErrorContains(t, check(structs.Template{EmbeddedTmpl: `{{ key "a" }}`}), `template > data: the template function "key"`)
	must.ErrorContains(t, check(structs.Template{EmbeddedTmpl: "a", SourcePath: "b"}), "from data or from source")
	must.ErrorContains(t, check(structs.Template{EmbeddedTmpl: "a", ChangeMode: "signal", ChangeSignal: "HUP"}), `did you mean "SIGHUP"?`)
}

func TestArtifactsAreReviewedAsFarAsTheyAreKnown(t *testing.T) {
	check := func(source string, options map[string]string) error {
		return checkFiles(t, nil, []*structs.TaskArtifact{{GetterSource: source, GetterOptions: options}})
	}
	must.NoError(t, check("${NOMAD_META_url}", nil))
	must.NoError(t, check("https://${meta.mirror}/a-${attr.cpu.arch}.zip//bin", nil))
	must.NoError(t, check("https://a.example/a//bin", map[string]string{"checksum": "sha256:${meta.sum}", "archive": "${meta.format}"}))
	must.ErrorContains(t, check("s3://bucket/${attr.cpu.arch}", nil), "from s3 are not supported")
	must.ErrorContains(t, check("https://a.example/a", map[string]string{"checksum": "sha256:12"}), "the checksum")
}
