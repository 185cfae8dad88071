package jobfile

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// source puts one line each at the top (line 1), and in the job (3), the group (5) and the task (7).
func source(top, job, group, task string) string {
	return fmt.Sprintf(`%s
job "web" {
  %s
  group "app" {
    %s
    task "server" {
      %s
      driver = "raw_exec"
      config { command = "true" }
    }
  }
}
`, top, job, group, task)
}

func parse(t *testing.T, in Input, text string) *File {
	t.Helper()
	in.Filename, in.Source = "j.hcl", []byte(text)
	file, err := Parse(t.Context(), in)
	must.NoError(t, err)
	return file
}

func firstTask(file *File) *structs.Task { return file.Job.TaskGroups[0].Tasks[0] }

func check(in Input, text string) error {
	in.Filename, in.Source = "j.hcl", []byte(text)
	file, err := Parse(context.Background(), in)
	if err == nil {
		_, err = file.Check()
	}
	return err
}

func TestExpressions(t *testing.T) {
	for expr, want := range map[string]string{
		`"${attr.kernel.name}/${upper("a")}"`:       "${attr.kernel.name}/A",
		`"${ meta["a.b"] }"`:                        `${ meta["a.b"] }`,
		`NOMAD_PORT_http`:                           "${NOMAD_PORT_http}",
		`"$${HOME}"`:                                "${HOME}",
		`join(",", [for x in ["a"] : "${x}${y}"])`:  "a${y}",
		`"%{for x in [1, 2]}${x};%{endfor}"`:        "1;2;",
		`convert(1, string)`:                        "1",
		`try(var.missing, "fallback")`:              "fallback",
		`cidrsubnet("10.0.0.0/16", 8, 2)`:           "10.0.2.0/24",
		`jsonencode(reverse(yamldecode("[1, 2]")))`: "[2,1]",
		`local.b`:                  "ab",
		"<<-EOF\n  a\n   b\n  EOF": "a\n b\n",
	} {
		top := "locals {\n b = \"${local.a}b\"\n a = \"a\"\n}"
		file := parse(t, Input{}, source(top, "", "", "env {\n X = "+expr+"\n}"))
		must.Eq(t, want, firstTask(file).Env["X"], must.Sprint(expr))
	}
}

func TestVariablePrecedence(t *testing.T) {
	varFile := filepath.Join(t.TempDir(), "v")
	must.NoError(t, os.WriteFile(varFile, []byte("\xef\xbb\xbfc = [\"file\"]\r\nd = \"file\"\r\n"), 0o600))
	top := "variables {\n a = \"default\"\n b = \"default\"\n d = \"default\"\n e = 1\n}\nvariable \"c\" { type = list(string) }"
	file := parse(t, Input{
		Env:      []string{"NOMAD_VAR_b=env", `NOMAD_VAR_c=["env"]`, "NOMAD_VAR_other=x"},
		VarFiles: []string{varFile}, VarContent: `{"e": 2}`, Vars: []string{"d=flag=1"}, Strict: true,
	}, source(top, "datacenters = [var.a, var.b, var.c[0], var.d, var.e]", "", ""))
	must.Eq(t, []string{"default", "env", "file", "flag=1", "2"}, file.Job.Datacenters)
	must.MapNotContainsKey(t, file.Submission.VariableFlags, "other")
}

func TestUndeclaredValue(t *testing.T) {
	text := source(`variables { image = "a" }`, "", "", "")
	must.ErrorContains(t, check(Input{Vars: []string{"imag=b"}, Strict: true}, text), `did you mean "image"?`)
	warnings, err := parse(t, Input{Vars: []string{"imag=b"}}, text).Check()
	must.NoError(t, err)
	must.Len(t, 1, warnings)
}

func TestFileFunctions(t *testing.T) {
	t.Chdir(t.TempDir())
	must.NoError(t, os.WriteFile("note", []byte("hello"), 0o600))
	text := source("", "", "", `env { X = file("note") }`)
	must.Eq(t, "hello", firstTask(parse(t, Input{AllowFS: true}, text)).Env["X"])
	must.ErrorContains(t, check(Input{}, text), "file system cannot be read here")
}

func TestNetworkForms(t *testing.T) {
	file := parse(t, Input{}, source("", "", `network {
		address = "10.0.0.1"
		eni { subnets = ["a", "b"] }
		cni { args = { team = "x" } }
		dynamic "port" {
			for_each = { admin = 0, http = 80 }
			iterator = p
			labels   = [p.key]
			content { static = p.value }
		}
	}`, ""))
	must.Eq(t, &structs.NetworkResource{
		ReservedPorts: []structs.Port{{Label: "http", Value: 80}},
		DynamicPorts:  []structs.Port{{Label: "admin"}},
		CNI:           &structs.CNIConfig{Args: map[string]string{"berth.address": "10.0.0.1", "berth.eni.subnets": "a,b", "team": "x"}},
	}, file.Job.TaskGroups[0].Networks[0])
}

func TestTaskUnderJob(t *testing.T) {
	file := parse(t, Input{}, `job "j" {
		vault { role = "r" }
		constraint { distinct_property = "${meta.rack}" }
		task "t" {
			config {
				labels = { a = 1 }
				mount "m" { readonly = true }
			}
		}
	}`)
	must.Eq(t, "t", file.Job.TaskGroups[0].Name)
	must.Eq(t, &structs.Constraint{LTarget: "${meta.rack}", Operand: "distinct_property"}, file.Job.Constraints[0])
	must.Eq(t, "r", firstTask(file).Vault.Role)
	config, err := json.Marshal(firstTask(file).Config)
	must.NoError(t, err)
	must.EqJSON(t, `{"labels": [{"a": 1}], "mount": [{"m": [{"readonly": true}]}]}`, string(config))
}

var mistakes = []struct {
	text string
	line int
	want string
}{
	{"", 1, "no job"},
	{source("", `prioriti = 1`, "", ""), 3, `did you mean "priority"?`},
	{source("", "", `logs {}`, ""), 5, "belongs in the"},
	{source("", "", `restart = {}`, ""), 5, "is a block"},
	{source("", "", `count = 1.5`, ""), 5, "whole number"},
	{source("", "", `count = replicas`, ""), 5, "var.NAME"},
	{source("", "", `count = 1e30`, ""), 5, "out of range"},
	{source("", "", `count = 1e99999999`, ""), 5, "exponent"},
	{source("", "", "", `kill_timeout = "2 minutes"`), 7, `did you mean "2m"?`},
	{source("", "", "", `resources { memory = "2G" }`), 7, "memory = 2048"},
	{source("", "", "", `resources { cpu = 0 }`), 7, "cannot be 0"},
	{source("", "", "", "env {}\nenv {}"), 8, "on line 7"},
	{source("", "", "", "user = <<A\nB"), 7, "never ends"},
	{source("", "", "", `user = "${lowercase("A")}"`), 7, `did you mean "lower"?`},
	{source(`variables { name = "a" }`, "", "", `user = var.nam`), 7, `did you mean "name"?`},
	{source(`locals { a = local.a }`, "", "", ""), 1, "depends on itself"},
	{source("variable \"n\" {\ndefault = 0\nvalidation {\ncondition = var.n > 0\nerror_message = \"Too few.\"\n}\n}", "", "", ""), 4, "Too few."},

	// Found after parsing.
	{source("", `reschedule { delay = "1s" }`, "", ""), 3, "at least 5s"},
	{source("", "", `restart { mode = "never" }`, ""), 5, `"fail" or "delay"`},
	{source("", `multiregion {}`, "", ""), 3, "not supported"},
	{source("", `vault {}`, "", ""), 3, `the "vault" block`},
	{source("", "", "network {\nmode = \"bridge\"\nsticky = true\n}", ""), 7, `"sticky"`},
	{source("", "", "", `vault {}`), 7, `the "vault" block`},
	{source("", `task "other" {}`, "", ""), 3, "names no driver"},

	// Too much to parse.
	{source("", "region = "+strings.Repeat("(", 1000), "", ""), 3, "too complex"},
	{source("", "region = "+strings.Repeat("!", 200_000)+"true", "", ""), 3, "too complex"},

	{"{\n\"Job\": {\n\"Datacenter\": []}}", 3, `did you mean "Datacenters"?`},
	{"{\n\"ID\": \"a\",\n\"group\": []}", 3, `"TaskGroups"`},
	{"{\n\"ID\": \"a\",\n\"id\": \"b\"}", 3, "set twice"},
	{"{\n\"ID\": \"a\",\n\"Priority\": \"1\"}", 3, "whole number"},
	{"{\n\"ID\": \"a\",\n}", 2, "trailing comma"},
	{"// a note\n{}", 1, "no comments"},
	{"{\"TaskGroups\": [\nnull]}", 2, "is null"},
	{"{\"Job\": {\"ID\": \"a\", \"TaskGroups\": [\n{\"Name\": \"g\", \"Tasks\": [\n{\"Name\": \"t\"}]}]}}", 3, "names no driver"},
}

func TestMistakes(t *testing.T) {
	for _, c := range mistakes {
		t.Run(c.want, func(t *testing.T) {
			err := check(Input{}, c.text)
			must.ErrorContains(t, err, c.want)
			must.StrHasPrefix(t, fmt.Sprintf("j.hcl:%d: ", c.line), err.Error())
			must.StrNotContains(t, err.Error(), "\n")
		})
	}
}

func TestRunawayFilesAreRefused(t *testing.T) {
	usual := evaluations.Limits
	t.Cleanup(func() { evaluations.Limits = usual })
	evaluations.Memory, evaluations.Output, evaluations.CPU = 128<<20, 1<<20, time.Second
	t.Chdir(t.TempDir())
	must.NoError(t, os.WriteFile("huge", nil, 0o600))
	must.NoError(t, os.Truncate("huge", 2<<30))
	for expression, want := range map[string]string{
		`file("huge")`:        "j.hcl:3: the job file needs more than 128 MiB of memory",
		`indent(4e9, "a\nb")`: "j.hcl:3: the job file needs more than 128 MiB of memory",
		`bcrypt("a", 31)`:     "j.hcl:3: the job file computes for more than 1s",
		`indent(2e6, "a\nb")`: "j.hcl: the job file makes more than 1 MiB",
	} {
		must.ErrorContains(t, check(Input{AllowFS: true}, source("", "region = "+expression, "", "")), want)
	}
}

func TestAJobLeavesTheSandboxUnchanged(t *testing.T) {
	text := source("", "datacenters = []", "count = 0\nmeta {}", "")
	text = strings.Replace(text, `command = "true"`, `all = [9007199254740993, 0.5, { a = [] }, "<"]`, 1)
	want, err := parseHere(Input{Filename: "j.hcl", Source: []byte(text)}, func(string) {})
	must.NoError(t, err)
	must.True(t, reflect.DeepEqual(want, parse(t, Input{}, text)))
}

// Each mark is a message to the sandbox's parent.
func TestOnlyWhatComputesIsMarked(t *testing.T) {
	var marks []string
	text := source("", `region = upper("a")`, "count = 2\nmeta { a = \"b\" }", "")
	_, err := parseHere(Input{Filename: "j.hcl", Source: []byte(text)}, func(at string) { marks = append(marks, at) })
	must.NoError(t, err)
	must.Eq(t, []string{"j.hcl:3"}, marks)
}

func TestACallersFilesShareNothing(t *testing.T) {
	read := func(top string) error {
		_, err := ParseFor(t.Context(), "caller", Input{Source: []byte(source(top, "region = local.a", "", ""))})
		return err
	}
	must.NoError(t, read(`locals { a = "b" }`))
	must.ErrorContains(t, read(""), `no local "a"`)
}

func TestOrdinaryUseOfCostlyFunctions(t *testing.T) {
	for expression, want := range map[string]string{
		`join(",", distinct(split(" ", "a b a")))`:                    "a,b",
		`regex_replace("a-b", "(.)-(.)", "$2$1")`:                     "ba",
		`format("%3[1]s%[1]s%v", "a", null)`:                          "  aanull",
		`join(",", formatlist("%s:%02d", "h", [1, 2]))`:               "h:01,h:02",
		`yamldecode("a: &x [1]\nb: *x").b[0]`:                         "1",
		`try(jsondecode("{,}"), jsondecode("[2]")[0])`:                "2",
		`length(distinct([for n in range(1000) : "host-${n}.test"]))`: "1000",
		`"%{for n in [1, 2]}${n}${NOMAD_PORT_a}%{endfor}"`:            "1${NOMAD_PORT_a}2${NOMAD_PORT_a}",
	} {
		must.Eq(t, want, parse(t, Input{}, source("", "region = "+expression, "", "")).Job.Region)
	}
}

func TestLoopsOverALargeLocal(t *testing.T) {
	const services = `locals { all = { for n in range(200) : "s${n}" => { port = n, config = format("%4000s", "") } } }`
	const peers = `region = length([for own in local.all : [for name, other in local.all : name if other.port == own.port + 1]])`
	must.Eq(t, "200", parse(t, Input{}, source(services, peers, "", "")).Job.Region)
}

func TestAJSONVariableFileHasTheLimitsOfAJob(t *testing.T) {
	for content, want := range map[string]string{
		"{\n\"a\": 1e999999999}":               "variables:2: the number's exponent",
		"{\"a\": " + strings.Repeat("[", 1000): "variables:1: the file is too complex",
		"{\"a\": 1,\n}":                        "variables:1: this is not valid JSON, which allows no trailing comma",
	} {
		must.ErrorContains(t, check(Input{VarContent: content}, source(`variable "a" { type = string }`, "", "", "")), want)
	}
}

func TestJSONRoundTrip(t *testing.T) {
	file := parse(t, Input{}, source("", `meta { a = 1 }`, "count = 0", `kill_timeout = "1m"`))
	for _, form := range []any{file.Job, envelope{file.Job}} {
		text, err := json.Marshal(form)
		must.NoError(t, err)
		again := parse(t, Input{}, string(text))
		must.Eq(t, file.Job, again.Job)
		must.Eq(t, "json", again.Submission.Format)
	}
}

func TestCheckLeavesTheJobAlone(t *testing.T) {
	file := parse(t, Input{}, source("", "", "", `consul { namespace = "a" }`))
	warnings, err := file.Check()
	must.NoError(t, err)
	must.Len(t, 1, warnings)
	must.StrHasPrefix(t, `j.hcl:7: the "consul" block`, warnings[0])
	must.Nil(t, file.Job.TaskGroups[0].Count)
}

func FuzzParse(f *testing.F) {
	for _, c := range mistakes {
		if c.want != "too complex" {
			f.Add(c.text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		if err := check(Input{}, text); err != nil {
			must.StrHasPrefix(t, "j.hcl:", err.Error())
			must.StrNotContains(t, err.Error(), "cannot be evaluated")
		}
	})
}
