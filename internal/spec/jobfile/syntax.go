package jobfile

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

// parseBody parses a file, or reports its first syntax error, since later ones follow from it.
func (p *parser) parseBody(name string, source []byte) *hclsyntax.Body {
	p.sources[name] = source
	// A heredoc's closing marker counts only before a line break.
	source = append(slices.Clip(source), '\n')
	if !p.mayParse(name, source) {
		return nil
	}
	file, diags := hclsyntax.ParseConfig(source, name, hcl.InitialPos)
	if diags.HasErrors() {
		p.problems.addDiagnostics(diags[:1], hcl.Range{Filename: name})
		return nil
	}
	return file.Body.(*hclsyntax.Body)
}

func (p *parser) mayParse(name string, source []byte) bool {
	fault := document.CheckHCL2(source)
	if fault != nil {
		p.problems.add(name, fault.Line, fault.Cause)
	}
	return fault == nil
}

// parseExpression parses the value of a flag or environment variable.
func (p *parser) parseExpression(name, text string) hclsyntax.Expression {
	p.sources[name] = []byte(text)
	if !p.mayParse(name, []byte(text)) {
		return nil
	}
	expr, diags := hclsyntax.ParseExpression([]byte(text), name, hcl.InitialPos)
	if diags.HasErrors() {
		p.problems.addDiagnostics(diags[:1], hcl.Range{Filename: name})
		return nil
	}
	return expr
}

// attributes lists the attributes of body in the order of the file.
func attributes(body *hclsyntax.Body) []*hclsyntax.Attribute {
	list := make([]*hclsyntax.Attribute, 0, len(body.Attributes))
	for _, attr := range body.Attributes {
		list = append(list, attr)
	}
	slices.SortFunc(list, func(a, b *hclsyntax.Attribute) int { return a.SrcRange.Start.Byte - b.SrcRange.Start.Byte })
	return list
}

// allowOnly reports whatever in a block's body is not among the named attributes and blocks.
func (p *parser) allowOnly(b *hclsyntax.Block, attrs []string, blocks ...string) {
	takes := ": it takes " + strings.Join(slices.Concat(attrs, blocks), ", ")
	for _, attr := range attributes(b.Body) {
		if !slices.Contains(attrs, attr.Name) {
			p.problems.addf(attr.NameRange, "the %s block has no setting %q%s", b.Type, attr.Name, didYouMean(attr.Name, attrs, takes))
		}
	}
	for _, inner := range b.Body.Blocks {
		if !slices.Contains(blocks, inner.Type) {
			p.problems.addf(inner.TypeRange, "the %s block has no block %q%s", b.Type, inner.Type, didYouMean(inner.Type, blocks, takes))
		}
	}
}
