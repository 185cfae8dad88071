package structs

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/shoenig/test/must"
)

func TestTheTimesOfASchedule(t *testing.T) {
	for name, c := range map[string]struct {
		zone, after string
		crons, want []string
	}{
		"several crons, with a time in common": {
			"UTC", "2027-01-01T00:00:00Z", []string{"0 */12 * * *", "0 6,12 * * *"},
			[]string{"2027-01-01T06:00:00Z", "2027-01-01T12:00:00Z", "2027-01-02T00:00:00Z"},
		},
		"seconds": {"UTC", "2027-01-01T00:00:00.5Z", []string{"*/2 * * * * * *"}, []string{"2027-01-01T00:00:02Z", "2027-01-01T00:00:04Z"}},
		"local time, across a change of the clocks": {
			"Europe/Berlin", "2027-03-27T00:00:00Z", []string{"0 9 * * *"}, []string{"2027-03-27T09:00:00+01:00", "2027-03-28T09:00:00+02:00"},
		},
		"a time that the clocks skip": {
			"Europe/Berlin", "2027-03-27T00:00:00Z", []string{"30 2 * * *"},
			[]string{"2027-03-27T02:30:00+01:00", "2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"},
		},
		"a time that the clocks repeat": {
			"America/New_York", "2027-11-07T00:00:00Z", []string{"30 1 * * *"},
			[]string{"2027-11-07T01:30:00-04:00", "2027-11-08T01:30:00-05:00"},
		},
		"every hour, as the clocks go back": {
			"America/New_York", "2027-11-07T05:00:00Z", []string{"@hourly"}, []string{"2027-11-07T01:00:00-05:00", "2027-11-07T02:00:00-05:00"},
		},
		"a last time": {"UTC", "2027-01-01T00:00:00Z", []string{"0 0 1 6 * 2027"}, []string{"2027-06-01T00:00:00Z", "0001-01-01T00:00:00Z"}},
	} {
		at, err := time.Parse(time.RFC3339, c.after)
		must.NoError(t, err)
		for _, want := range c.want {
			at = (&PeriodicConfig{Specs: c.crons, TimeZone: c.zone}).Next(at)
			must.Eq(t, want, at.Format(time.RFC3339), must.Sprint(name))
		}
	}
	must.True(t, (&PeriodicConfig{Spec: "@daily", Enabled: new(false)}).Next(time.Now()).IsZero())
}

func TestSchedulesThatCannotWorkAreRefused(t *testing.T) {
	for want, periodic := range map[string]*PeriodicConfig{
		"not a cron expression": {Spec: "often"},
		`matches "0 22-2`:       {Spec: "0 22-2 * * *"},
		`matches "0 0 * 12-2`:   {Specs: []string{"@daily", "0 0 * 12-2 *"}},
		"22-2 runs backwards":   {Spec: "0 12,22-2 * * *"},
		"fri-mon runs backward": {Spec: "0 0 1 * fri-mon"},
		"at most 7":             {Spec: "0 0 0 * * * * backup.sh"},
		"stands alone":          {Spec: "@daily 5"},
		"check its date":        {Spec: "0 0 30 2 *"},
		"not a time zone":       {Spec: "@daily", TimeZone: "Local"},
	} {
		job := &Job{ID: "backup", Type: JobTypeBatch, Periodic: periodic}
		job.Canonicalize()
		must.ErrorContains(t, job.Validate(), want)
	}
}
