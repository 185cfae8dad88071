package agent

import (
	"testing"

	"github.com/shoenig/test"
)

func TestAnIntroductionTokenIsReadAsEitherCLIPrintsIt(t *testing.T) {
	for _, text := range []string{"a.b.c", " a.b.c\r\n\r\n", "Successfully generated client introduction token:\n\na.b.c\n"} {
		test.Eq(t, "a.b.c", tokenIn(text))
	}
	test.Eq(t, "", tokenIn("\n"))
}
