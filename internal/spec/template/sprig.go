package template

import (
	"crypto/rand"
	"maps"
	"math/big"
	"strings"
	"sync"
	"text/template"

	sprig "github.com/go-task/slim-sprig/v3"

	"github.com/berth-scheduler/berth/internal/base/uuid"
)

// sprigFunctions are those of Sprig that need no further library, and a few of the rest.
var sprigFunctions = sync.OnceValue(func() template.FuncMap {
	all := sprig.TxtFuncMap()
	for _, name := range []string{"env", "expandenv", "getHostByName"} {
		delete(all, name)
	}
	const letters, digits = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"
	all["randAlpha"], all["randNumeric"], all["randAlphaNum"] = randomText(letters), randomText(digits), randomText(letters+digits)
	all["uuidv4"] = uuid.New
	all["nospace"] = func(text string) string { return strings.Join(strings.Fields(text), "") }
	all["merge"], all["mergeOverwrite"] = mergeAll(false), mergeAll(true)
	prefixed := make(template.FuncMap, len(all))
	for name, function := range all {
		prefixed["sprig_"+name] = function
	}
	return prefixed
})

func randomText(alphabet string) func(int) (string, error) {
	return func(length int) (string, error) {
		text := make([]byte, length)
		for i := range text {
			n, err := rand.Int(rand.Reader, big.NewInt(int64(len(alphabet))))
			if err != nil {
				return "", err
			}
			text[i] = alphabet[n.Int64()]
		}
		return string(text), nil
	}
}

// mergeAll changes its first map, as Sprig's does.
func mergeAll(override bool) func(map[string]any, ...map[string]any) map[string]any {
	return func(target map[string]any, others ...map[string]any) map[string]any {
		for _, other := range others {
			maps.Copy(target, merge(target, other, override))
		}
		return target
	}
}
