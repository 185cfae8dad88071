package jobtemplate

import (
	"crypto/rand"
	"fmt"
	"math"
	"math/big"
	"strings"
	"sync"
	"text/template"

	sprig "github.com/go-task/slim-sprig/v3"

	"github.com/berth-scheduler/berth/internal/uuid"
)

// sprigFunctions are those of Sprig that need no further library, and a few of the rest.
var sprigFunctions = sync.OnceValue(func() template.FuncMap {
	all := sprig.TxtFuncMap()
	for _, name := range []string{"env", "expandenv", "getHostByName"} {
		delete(all, name)
	}
	boundSprig(all)
	const letters, digits = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"
	all["randAlpha"], all["randNumeric"], all["randAlphaNum"] = randomText(letters), randomText(digits), randomText(letters+digits)
	all["uuidv4"] = uuid.New
	all["nospace"] = func(text string) string { return strings.Join(strings.Fields(text), "") }
	all["merge"], all["mergeOverwrite"] = mergeAll(false), mergeAll(true)
	all["set"] = func(target map[string]any, key string, value any) (map[string]any, error) {
		return target, store(target, key, value, true)
	}
	prefixed := make(template.FuncMap, len(all))
	for name, function := range all {
		prefixed["sprig_"+name] = function
	}
	return prefixed
})

// boundSprig keeps a mistaken number from taking all of the agent's memory.
func boundSprig(all template.FuncMap) {
	const longest = 1 << 20
	tooLong := fmt.Errorf("the list would have more than %d numbers", longest)
	span := func(from, to int) float64 { return math.Abs(float64(to) - float64(from)) }
	untilStep, seq := all["untilStep"].(func(int, int, int) []int), all["seq"].(func(...int) string)
	all["untilStep"] = func(from, to, step int) ([]int, error) {
		if span(from, to) > longest*max(span(0, step), 1) || span(0, to)+span(0, step) > math.MaxInt64/2 {
			return nil, tooLong
		}
		return untilStep(from, to, step), nil
	}
	until := all["until"].(func(int) []int)
	all["until"] = func(to int) ([]int, error) {
		if span(0, to) > longest {
			return nil, tooLong
		}
		return until(to), nil
	}
	all["seq"] = func(bounds ...int) (string, error) {
		for _, bound := range bounds {
			if span(0, bound) > longest {
				return "", tooLong
			}
		}
		return seq(bounds...), nil
	}
	all["repeat"] = func(count int, text string) (string, error) {
		if count > MaxSize/max(len(text), 1) {
			return "", errTooLarge
		}
		return strings.Repeat(text, count), nil
	}
	for _, name := range []string{"indent", "nindent"} {
		pad := all[name].(func(int, string) string)
		all[name] = func(width int, text string) (string, error) {
			if width > MaxSize/(strings.Count(text, "\n")+1) {
				return "", errTooLarge
			}
			return pad(width, text), nil
		}
	}
}

func randomText(alphabet string) func(int) (string, error) {
	return func(length int) (string, error) {
		if length > MaxSize {
			return "", errTooLarge
		}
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
func mergeAll(override bool) func(map[string]any, ...map[string]any) (map[string]any, error) {
	return func(target map[string]any, others ...map[string]any) (map[string]any, error) {
		for _, other := range others {
			for key, value := range merge(target, other, override) {
				if err := store(target, key, value, true); err != nil {
					return nil, err
				}
			}
		}
		return target, nil
	}
}
