package config

import (
	"fmt"
	"path"
	"strings"

	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
)

// optionKeys are those of client.options. The deny and allow lists also go by their older names.
func (c *Config) optionKeys() rule.Keys {
	r := &c.Client.Restrictions
	return rule.Keys{
		"driver.raw_exec.enable": rule.Bool(&c.Client.RawExec.Enabled),
		"user.checked_drivers":   commaList(&r.CheckedDrivers, drivers.CheckName),
	}.
		With(commaList(&r.AllowedDrivers, drivers.CheckName), "driver.allowlist driver.whitelist").
		With(commaList(&r.DeniedDrivers, drivers.CheckName), "driver.denylist driver.blacklist").
		With(commaList(&r.DeniedUsers, checkOneName), "user.denylist user.blacklist").
		With(commaList(&r.DeniedEnv, checkOneName), "env.denylist env.blacklist")
}

// commaList is the rule of names between commas. Unlike elsewhere, an empty string counts.
func commaList(target *[]string, check func(name string) error) rule.Rule {
	return func(d *rule.Decoder, key string, v document.Value) {
		if v.Shape != document.Scalar {
			d.Failf(v.At, "%s takes one string, with commas between the names", key)
		}
		*target = append([]string{}, strings.Fields(strings.ReplaceAll(v.Text, ",", " "))...)
		for _, name := range *target {
			if err := check(name); err != nil {
				d.Failf(v.At, "%s: %v", key, err)
			}
		}
	}
}

// checkOneName refuses a list or a pattern, which would be taken for a name that nothing has.
func checkOneName(name string) error {
	if strings.ContainsAny(name, `;:|*"'[]`) {
		return fmt.Errorf("%q is not one name: write each in full, with commas between them", name)
	}
	return nil
}

func parsePattern(pattern string) (string, error) {
	if _, err := path.Match(pattern, ""); err != nil || strings.Contains(pattern, ",") {
		return "", fmt.Errorf("%q is not one name, in which * may stand for any text", pattern)
	}
	return pattern, nil
}

func parseHostMode(kind string) (string, error) {
	if kind != "pid" && kind != "ipc" {
		return "", fmt.Errorf(`%q is not "pid" or "ipc"`, kind)
	}
	return kind, nil
}
