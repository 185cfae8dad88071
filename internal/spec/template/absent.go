package template

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

// absent lists the functions of consul-template that Berth lacks, and what to do instead.
var absent = []struct{ names, why string }{
	{"secret secrets pkiCert",
		`needs Vault, which Berth does not use: ` +
			`store the values with "berth var put" and read them with nomadVar`},
	{"key keyExists keyOrDefault ls safeLs tree safeTree byKey explode",
		`needs Consul's key-value store, which Berth does not use: ` +
			`store the values with "berth var put" and read them with nomadVar, nomadVarExists or nomadVarList`},
	{"connect caLeaf caRoots",
		"needs Consul Connect, which Berth does not use: find instances with service, and keep certificates in variables"},
	{"node nodes datacenters peerings partitions exportedServices importedServices",
		`needs Consul's catalog, which Berth does not use: ` +
			`read this node with env, as in env "attr.unique.network.ip-address", and find others with service`},
	{"plugin writeToFile",
		"would act on the node outside the task: do that in a prestart task, or use a template block for each file"},
	{"spew_dump spew_printf spew_sdump spew_sprintf", `is not available: use toJSON or printf "%#v"`},
}

var undefinedFunction = regexp.MustCompile(`^(\d+): function "([^"]*)" not defined$`)

// explainParseError takes the parser's message from its line number on.
func explainParseError(message string, functions template.FuncMap) error {
	const otherDelimiters = "if the text is meant for another program, set left_delimiter and right_delimiter"
	match := undefinedFunction.FindStringSubmatch(message)
	if match == nil {
		return fmt.Errorf("the template does not parse at line %s; %s", message, otherDelimiters)
	}
	line, name := match[1], match[2]
	for _, group := range absent {
		if slices.Contains(strings.Fields(group.names), name) {
			return fmt.Errorf("the template function %q, at line %s, %s", name, line, group.why)
		}
	}
	if meant := suggest.Closest(name, slices.Sorted(maps.Keys(functions))); meant != "" {
		return fmt.Errorf("there is no template function %q, at line %s: did you mean %q?", name, line, meant)
	}
	return fmt.Errorf("there is no template function %q, at line %s; %s", name, line, otherDelimiters)
}
