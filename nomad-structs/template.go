package structs

import (
	"cmp"
	"strconv"
	"time"
)

// Template renders a file, or environment variables, for a task.
type Template struct {
	SourcePath    string         `hcl:"source"`
	DestPath      string         `hcl:"destination"`
	EmbeddedTmpl  string         `hcl:"data"`
	ChangeMode    string         `hcl:"change_mode"`
	ChangeScript  *ChangeScript  `hcl:"change_script,block"`
	ChangeSignal  string         `hcl:"change_signal"`
	Once          bool           `hcl:"once"`
	Splay         *time.Duration `hcl:"splay"`
	Perms         string         `hcl:"perms"`
	Uid           *int           `hcl:"uid"`
	Gid           *int           `hcl:"gid"`
	LeftDelim     string         `hcl:"left_delimiter"`
	RightDelim    string         `hcl:"right_delimiter"`
	Envvars       bool           `hcl:"env"`
	VaultGrace    time.Duration  `hcl:"vault_grace"`
	Wait          *WaitConfig    `hcl:"wait,block"`
	ErrMissingKey bool           `hcl:"error_on_missing_key"`
}

// ChangeScript is run in a task when its template changes.
type ChangeScript struct {
	Command     string         `hcl:"command"`
	Args        []string       `hcl:"args"`
	Timeout     *time.Duration `hcl:"timeout"`
	FailOnError bool           `hcl:"fail_on_error"`
}

// WaitConfig bounds how long a template waits for its data to settle.
type WaitConfig struct {
	Min *time.Duration `hcl:"min"`
	Max *time.Duration `hcl:"max"`
}

func (t *Template) canonicalize() {
	t.ChangeMode = cmp.Or(t.ChangeMode, "restart")
	t.Perms = cmp.Or(t.Perms, "0644")
	t.LeftDelim = cmp.Or(t.LeftDelim, "{{")
	t.RightDelim = cmp.Or(t.RightDelim, "}}")
	fill(&t.Splay, new(5*time.Second))
	if t.ChangeMode == "signal" {
		t.ChangeSignal = cmp.Or(t.ChangeSignal, "SIGHUP")
	}
	if t.ChangeScript != nil {
		fill(&t.ChangeScript.Timeout, new(5*time.Second))
	}
}

func (t *Template) validate(v *validator) {
	v.require(&t.DestPath, "template", "destination")
	validateInsideAlloc(v, &t.DestPath, "destination")
	if t.SourcePath == "" && t.EmbeddedTmpl == "" {
		v.reportf(t, "the template has no text: add data or source")
	}
	v.oneOf(&t.ChangeMode, "change_mode", "restart", "noop", "signal", "script")
	if t.ChangeMode == "script" && (t.ChangeScript == nil || t.ChangeScript.Command == "") {
		v.reportf(&t.ChangeMode, `change_mode "script" needs a change_script block with a command`)
	}
	if t.ChangeMode == "signal" && t.Envvars {
		v.reportf(&t.ChangeMode, `a signal cannot change a task's environment: use change_mode = "restart" with env = true`)
	}
	atLeast(v, t.Splay, "splay", 0)
	if _, err := strconv.ParseUint(t.Perms, 8, 12); err != nil {
		v.reportf(&t.Perms, `perms must be an octal file mode such as "0644", not %q`, t.Perms)
	}
	if t.Wait != nil {
		atLeast(v, t.Wait.Min, "min", 0)
		atLeast(v, t.Wait.Max, "max", valueOf(t.Wait.Min))
	}
}
