package jobspec

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// These keep the recursive parser within its stack.
const (
	maxNesting   = 100
	maxOperators = 100_000
)

var hugeExponent = regexp.MustCompile(`[eE][+-]?\d{4}`)

// parseBody parses a file, or reports its first syntax error, since later ones follow from it.
func (p *parser) parseBody(name string, source []byte) *hclsyntax.Body {
	p.sources[name] = source
	// A heredoc's closing marker counts only before a line break.
	source = append(slices.Clip(source), '\n')
	tokens, _ := hclsyntax.LexConfig(source, name, hcl.InitialPos)
	if !p.checkTokens(tokens) {
		return nil
	}
	file, diags := hclsyntax.ParseConfig(source, name, hcl.InitialPos)
	if diags.HasErrors() {
		p.problems.addDiagnostics(diags[:1], hcl.Range{Filename: name})
		return nil
	}
	return file.Body.(*hclsyntax.Body)
}

// checkTokens applies the limits, and finds an unclosed heredoc, which HCL reports at the file's end.
func (p *parser) checkTokens(tokens hclsyntax.Tokens) bool {
	depth, operators := 0, 0
	var heredocs hclsyntax.Tokens
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen,
			hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			depth++
			operators++
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			depth = max(depth-1, 0)
		case hclsyntax.TokenOHeredoc:
			heredocs = append(heredocs, token)
		case hclsyntax.TokenCHeredoc:
			heredocs = heredocs[:max(len(heredocs)-1, 0)]
		case hclsyntax.TokenNumberLit:
			if hugeExponent.Match(token.Bytes) {
				p.problems.addf(token.Range, "the number's exponent is out of range")
				return false
			}
		case hclsyntax.TokenIdent, hclsyntax.TokenNewline, hclsyntax.TokenComment, hclsyntax.TokenComma, hclsyntax.TokenEqual,
			hclsyntax.TokenOQuote, hclsyntax.TokenCQuote, hclsyntax.TokenQuotedLit, hclsyntax.TokenStringLit:
		default:
			operators++
		}
		if depth > maxNesting || operators > maxOperators {
			p.problems.addf(token.Range, "the file is too complex: it may nest %d deep and have %d brackets and operators",
				maxNesting, maxOperators)
			return false
		}
	}
	if len(heredocs) > 0 {
		marker := string(bytes.TrimLeft(bytes.TrimSpace(heredocs[0].Bytes), "<-"))
		p.problems.addf(heredocs[0].Range, "the heredoc that opens here never ends: close it with %s on a line of its own", marker)
	}
	return len(heredocs) == 0
}

// parseExpression parses the value of a flag or environment variable.
func (p *parser) parseExpression(name, text string) hclsyntax.Expression {
	p.sources[name] = []byte(text)
	tokens, _ := hclsyntax.LexExpression([]byte(text), name, hcl.InitialPos)
	if !p.checkTokens(tokens) {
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
