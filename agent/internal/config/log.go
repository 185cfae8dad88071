package config

import (
	"fmt"
	"log/syslog"
	"math"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/spec/document/rule"
)

// Log says what is logged, how, and where besides standard output.
type Log struct {
	Level           string
	JSON            bool
	IncludeLocation bool

	File           string
	RotateBytes    int64
	RotateDuration time.Duration
	RotateMaxFiles int

	Syslog         bool
	SyslogFacility syslog.Priority
}

func (l *Log) keys() rule.Keys {
	return rule.Keys{
		"log_level":            rule.OneOf(&l.Level, "trace", "debug", "info", "warn", "error", "off"),
		"log_json":             rule.Bool(&l.JSON),
		"log_include_location": rule.Bool(&l.IncludeLocation),
		"log_file":             rule.Set(&l.File, parseLogFile),
		"log_rotate_bytes":     amount(&l.RotateBytes),
		"log_rotate_duration":  rule.Duration(&l.RotateDuration),
		"log_rotate_max_files": rule.Integer(&l.RotateMaxFiles, 0, math.MaxInt32),
		"enable_syslog":        rule.Bool(&l.Syslog),
		"syslog_facility":      rule.Set(&l.SyslogFacility, parseFacility),
	}
}

func parseLogFile(path string) (string, error) {
	if strings.HasSuffix(path, "/") {
		path += "berth.log"
	}
	return parsePath(path)
}

var facilities = map[string]syslog.Priority{
	"KERN": syslog.LOG_KERN, "USER": syslog.LOG_USER, "MAIL": syslog.LOG_MAIL, "DAEMON": syslog.LOG_DAEMON, "AUTH": syslog.LOG_AUTH,
	"SYSLOG": syslog.LOG_SYSLOG, "LPR": syslog.LOG_LPR, "NEWS": syslog.LOG_NEWS, "UUCP": syslog.LOG_UUCP, "CRON": syslog.LOG_CRON,
	"AUTHPRIV": syslog.LOG_AUTHPRIV, "FTP": syslog.LOG_FTP, "LOCAL0": syslog.LOG_LOCAL0, "LOCAL1": syslog.LOG_LOCAL1,
	"LOCAL2": syslog.LOG_LOCAL2, "LOCAL3": syslog.LOG_LOCAL3, "LOCAL4": syslog.LOG_LOCAL4, "LOCAL5": syslog.LOG_LOCAL5,
	"LOCAL6": syslog.LOG_LOCAL6, "LOCAL7": syslog.LOG_LOCAL7,
}

func parseFacility(name string) (syslog.Priority, error) {
	facility, ok := facilities[strings.ToUpper(name)]
	if !ok {
		return 0, fmt.Errorf("%q is not a facility such as DAEMON or LOCAL0", name)
	}
	return facility, nil
}
