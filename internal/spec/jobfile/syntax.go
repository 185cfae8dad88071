package jobfile

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

// parseBody returns nil after a syntax error.
func (p *parser) parseBody(name string, source []byte) *hclsyntax.Body {
	p.sources[name] = source
	body, err := document.ParseBody(name, source)
	if err != nil {
		p.problems.AddError(err)
	}
	return body
}

// parseExpression parses the value of a flag or environment variable.
func (p *parser) parseExpression(name, text string) hclsyntax.Expression {
	p.sources[name] = []byte(text)
	expr, err := document.ParseExpression(name, []byte(text))
	if err != nil {
		p.problems.AddError(err)
	}
	return expr
}

// allowOnly reports whatever in a block's body is not among the named attributes and blocks.
func (p *parser) allowOnly(b *hclsyntax.Block, attrs []string, blocks ...string) {
	takes := ": it takes " + strings.Join(slices.Concat(attrs, blocks), ", ")
	for _, attr := range document.Attributes(b.Body) {
		if !slices.Contains(attrs, attr.Name) {
			p.problems.addf(attr.NameRange, "the %s block has no setting %q%s", b.Type, attr.Name, document.DidYouMean(attr.Name, attrs, takes))
		}
	}
	for _, inner := range b.Body.Blocks {
		if !slices.Contains(blocks, inner.Type) {
			p.problems.addf(inner.TypeRange, "the %s block has no block %q%s", b.Type, inner.Type, document.DidYouMean(inner.Type, blocks, takes))
		}
	}
}
