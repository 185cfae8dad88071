package structs

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestCoreSetsAreReadAndWrittenAsTheKernelDoes(t *testing.T) {
	for text, want := range map[string]string{"": "", "\n": "", "0": "0", "0-3,8\n": "0-3,8", "5, 1-2,2-3": "1-3,5", "65535": "65535"} {
		cores, err := ParseCoreSet(text)
		must.NoError(t, err)
		must.Eq(t, want, cores.String())
	}
	for _, text := range []string{"a", "-1", "3-1", "1-", "1,,2", "65536", "0-99999999999"} {
		_, err := ParseCoreSet(text)
		must.ErrorContains(t, err, "not a list of cores")
	}
}
