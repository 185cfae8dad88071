package jobfile

import (
	"cmp"
	"reflect"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

// parser holds the state of reading one HCL job file.
type parser struct {
	file     *File
	in       Input
	problems problems
	sources  map[string][]byte // by file name
	root     *hcl.EvalContext
	prepared map[hclsyntax.Expression]bool
	mark     func(string)
}

func parseHCL(file *File, in Input, source []byte, mark func(string)) error {
	p := &parser{
		file: file, in: in, mark: mark,
		sources: map[string][]byte{}, prepared: map[hclsyntax.Expression]bool{},
	}
	p.root = &hcl.EvalContext{
		Variables: map[string]cty.Value{"var": cty.EmptyObjectVal, "local": cty.EmptyObjectVal},
		Functions: functions(in.AllowFS),
	}
	body := p.parseBody(in.Filename, source)
	if body == nil {
		return p.problems.Err()
	}
	job := p.findJob(body)
	// Each stage would only repeat the mistakes of the one before.
	for _, stage := range []func(){
		func() { p.setVariables(body) },
		func() { p.setLocals(body) },
		func() { p.decodeJob(job) },
	} {
		if p.problems.count() == 0 {
			stage()
		}
	}
	return p.problems.Err()
}

func (p *parser) findJob(body *hclsyntax.Body) (job *hclsyntax.Block) {
	for _, attr := range document.Attributes(body) {
		p.problems.addf(attr.NameRange, "%q is set outside the job block: move it inside", attr.Name)
	}
	for _, b := range body.Blocks {
		switch {
		case b.Type == "variable" || b.Type == "variables" || b.Type == "locals":
		case b.Type != "job":
			p.problems.addf(b.TypeRange, "a job file has no %q block at its top level%s", b.Type,
				document.DidYouMean(b.Type, []string{"job", "variable", "locals"}, ": it holds one job block, variables and locals"))
		case job != nil:
			first := job.TypeRange.Start.Line
			p.problems.addf(b.TypeRange, "a file holds one job, and this one has a job on line %d: split the file", first)
		default:
			job = b
		}
	}
	if job == nil && p.problems.count() == 0 {
		p.problems.add(p.in.Filename, 1, `the file has no job: add a block job "NAME" { ... }`)
	}
	return job
}

func (p *parser) decodeJob(syntax *hclsyntax.Block) {
	b := block{kind: "job", labels: syntax.Labels, body: syntax.Body, scope: p.root, at: syntax.TypeRange}
	if !p.hasLabels(b, 1) {
		return
	}
	job := p.file.Job
	p.decodeBody(b, reflect.ValueOf(job).Elem(), "")
	job.ID = cmp.Or(job.ID, b.labels[0])
	job.Name = cmp.Or(job.Name, b.labels[0])
}
