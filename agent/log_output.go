package agent

import (
	"cmp"
	"fmt"
	"io"
	"log/syslog"
	"math"
	"time"

	"github.com/hashicorp/go-hclog"
	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/berth-scheduler/berth/agent/internal/config"
)

// logOutput copies the log to a file and to syslog. The logger lets one line in at a time.
type logOutput struct {
	io.Writer
	file    *lumberjack.Logger // may be nil
	period  time.Duration
	rotated time.Time
	syslog  *syslog.Writer // may be nil
}

func openLogOutput(settings config.Log, output io.Writer) (o *logOutput, err error) {
	o = &logOutput{Writer: output, period: cmp.Or(settings.RotateDuration, 24*time.Hour), rotated: time.Now()}
	if settings.File != "" {
		const mebibyte = 1 << 20
		o.file = &lumberjack.Logger{
			Filename: settings.File, MaxBackups: settings.RotateMaxFiles,
			MaxSize: cmp.Or(int((settings.RotateBytes+mebibyte-1)/mebibyte), math.MaxInt32),
		}
		if _, err := o.file.Write(nil); err != nil {
			return nil, fmt.Errorf("cannot write to log_file: %w", err)
		}
	}
	if settings.Syslog {
		o.syslog, err = syslog.New(settings.SyslogFacility, "berth")
		if err != nil {
			o.close()
			return nil, fmt.Errorf("cannot reach syslog: %w: start it, or remove enable_syslog", err)
		}
	}
	return o, nil
}

// LevelWrite reports on the main output what the others fail to take.
func (o *logOutput) LevelWrite(level hclog.Level, line []byte) (int, error) {
	if err := cmp.Or(o.toFile(line), o.toSyslog(level, string(line))); err != nil {
		fmt.Fprintln(o.Writer, "cannot copy the next line of the log:", err)
	}
	return o.Write(line)
}

func (o *logOutput) toFile(line []byte) error {
	if o.file == nil {
		return nil
	}
	if time.Since(o.rotated) >= o.period {
		o.rotated = time.Now()
		if err := o.file.Rotate(); err != nil {
			return err
		}
	}
	_, err := o.file.Write(line)
	return err
}

func (o *logOutput) toSyslog(level hclog.Level, line string) error {
	switch {
	case o.syslog == nil:
		return nil
	case level >= hclog.Error:
		return o.syslog.Err(line)
	case level == hclog.Warn:
		return o.syslog.Warning(line)
	case level == hclog.Info:
		return o.syslog.Notice(line)
	}
	return o.syslog.Debug(line)
}

func (o *logOutput) close() {
	if o.file != nil {
		o.file.Close()
	}
	if o.syslog != nil {
		o.syslog.Close()
	}
}
