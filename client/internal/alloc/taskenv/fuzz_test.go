package taskenv

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func FuzzInterpolate(f *testing.F) {
	f.Add("B", "${A}${B}", `${ attr["kernel.name"] } $${A} ${env.B} ${${Z}} ${} ${absent`)
	f.Add("${Z}=", "\x00", "${NOMAD_META_my-key}${NOMAD_TOKEN}")
	f.Fuzz(func(t *testing.T, name, value, text string) {
		in := input()
		in.Task.Env[name], in.Task.Meta[name] = value, text
		env := Build(in)
		if env.Err() == nil {
			for name, value := range env.Own {
				must.False(t, name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0))
			}
		}
		result := env.Interpolate(text)
		must.LessEq(t, len(text)+maxSubstituted, len(result))
		if !strings.Contains(text, "${") {
			must.Eq(t, text, result)
		}
		escaped := map[string]any{"args": []any{strings.ReplaceAll(text, "${", "$${")}}
		must.Eq(t, map[string]any{"args": []any{text}}, env.InterpolateConfig(escaped))
	})
}

func TestChainOfVariablesIsBounded(t *testing.T) {
	in := input()
	link := func(i int) { in.Task.Env[fmt.Sprint("V", i)] = fmt.Sprintf("${V%d}", i+1) }
	for i := range maxChain {
		link(i)
	}
	must.NoError(t, Build(in).Err())
	link(maxChain)
	must.ErrorContains(t, Build(in).Err(), "each refer to the next")
}
