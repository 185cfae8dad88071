package jobfile

import (
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// block is a block as written, or one of those that a dynamic block makes.
type block struct {
	kind   string
	labels []string
	body   *hclsyntax.Body
	scope  *hcl.EvalContext
	at     hcl.Range
}

// children returns the blocks within b, with dynamic ones expanded in their place.
func (p *parser) children(b block) (list []block) {
	for _, inner := range b.body.Blocks {
		if inner.Type == "dynamic" {
			list = append(list, p.expand(inner, b.scope)...)
		} else {
			list = append(list, block{inner.Type, inner.Labels, inner.Body, b.scope, inner.TypeRange})
		}
	}
	return list
}

func (p *parser) expand(dynamic *hclsyntax.Block, scope *hcl.EvalContext) (list []block) {
	p.allowOnly(dynamic, []string{"for_each", "iterator", "labels"}, "content")
	attrs := dynamic.Body.Attributes
	if len(dynamic.Labels) != 1 || attrs["for_each"] == nil || len(dynamic.Body.Blocks) != 1 {
		p.problems.addf(dynamic.TypeRange, `a dynamic block needs the type of block to make, `+
			`as in dynamic "port", for_each, and one content block`)
		return nil
	}
	iterator := dynamic.Labels[0]
	if attr := attrs["iterator"]; attr != nil {
		iterator = hcl.ExprAsKeyword(attr.Expr)
		if iterator == "" {
			p.problems.addf(attr.NameRange, "iterator takes a bare name, as in iterator = item")
			return nil
		}
	}
	collection, ok := p.eval(attrs["for_each"].Expr, scope)
	if !ok {
		return nil
	}
	if collection.IsNull() || !collection.CanIterateElements() {
		p.problems.addf(attrs["for_each"].NameRange, "for_each takes a list, set or map, not %s", describe(collection))
		return nil
	}
	for key, value := range collection.Elements() {
		made := block{kind: dynamic.Labels[0], body: dynamic.Body.Blocks[0].Body, scope: scope.NewChild(), at: dynamic.TypeRange}
		made.scope.Variables = map[string]cty.Value{iterator: cty.ObjectVal(map[string]cty.Value{"key": key, "value": value})}
		if attr := attrs["labels"]; attr != nil && !decodeInto(p, attr, made.scope, &made.labels) {
			return nil
		}
		list = append(list, made)
	}
	return list
}
