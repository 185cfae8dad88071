package config

import (
	"fmt"
	"path"
	"strings"
)

// optionKeys are those of client.options. The deny and allow lists also go by their older names.
func (c *Config) optionKeys() keys {
	r := &c.Client.Restrictions
	return keys{"driver.raw_exec.enable": boolean(&c.Node.RawExec), "user.checked_drivers": commaList(&r.CheckedDrivers)}.
		with(commaList(&r.AllowedDrivers), "driver.allowlist driver.whitelist").
		with(commaList(&r.DeniedDrivers), "driver.denylist driver.blacklist").
		with(commaList(&r.DeniedUsers), "user.denylist user.blacklist").
		with(commaList(&r.DeniedEnv), "env.denylist env.blacklist")
}

// commaList is the rule of names between commas. Unlike elsewhere, an empty string counts.
func commaList(target *[]string) rule {
	return func(d *decoder, key string, v value) {
		if v.shape != scalar {
			d.fail(v.at, "%s takes one string, with commas between the names", key)
		}
		*target = append([]string{}, strings.Fields(strings.ReplaceAll(v.text, ",", " "))...)
	}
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
