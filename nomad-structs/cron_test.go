package structs

import (
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestTheDaysOfWeekOfASchedule(t *testing.T) {
	for field, want := range map[string]string{
		"7": "Sun", "0-0": "Sun", "7-7": "Sun", "sun-sun": "Sun", "05": "Fri", "01-03": "Mon Tue Wed",
		"5-7": "Sun Fri Sat", "5-0": "Sun Fri Sat", "FRI-SUN": "Sun Fri Sat", "saturday-sunday": "Sun Sat",
		"1-7": "Sun Mon Tue Wed Thu Fri Sat", "0-7": "Sun Mon Tue Wed Thu Fri Sat", "7-2": "Sun Mon Tue",
		"1-7/2": "Sun Mon Wed Fri", "2-7/2": "Tue Thu Sat", "*/3": "Sun Wed Sat", "2,6-7": "Sun Tue Sat",
	} {
		for _, spec := range []string{"0 0 * * " + field, "0 0 * * " + field + " 2040", "0 0 0 * * " + field + " *"} {
			must.NoError(t, checkCronTerms(spec))
			var days []string
			sunday := time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC)
			periodic := &PeriodicConfig{Spec: spec}
			for at := periodic.Next(sunday.Add(-time.Second)); at.Day() <= 7; at = periodic.Next(at) {
				days = append(days, at.Format("Mon"))
			}
			must.Eq(t, want, strings.Join(days, " "), must.Sprint(spec))
		}
	}
}

func TestTheNumberedDaysOfASchedule(t *testing.T) {
	for days, want := range map[string]int{"* * 7#2": 8, "* * 7L": 29, "* * 05#1": 6, "* * 05L": 27, "L * *": 31, "15W * *": 16} {
		next := (&PeriodicConfig{Spec: "0 12 " + days}).Next(time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC))
		must.Eq(t, want, next.Day(), must.Sprint(days))
	}
}

// The reference reads the zone's clock every quarter of an hour, and launches for each time that it has
// newly reached. The zones change by half an hour, at midnight and by a whole day.
func TestAScheduleFollowsTheClocksOfItsZone(t *testing.T) {
	schedules := map[string]func(time.Time) bool{
		"15 * * * *":      func(at time.Time) bool { return at.Minute() == 15 },
		"0 */2 * * *":     func(at time.Time) bool { return at.Hour()%2 == 0 && at.Minute() == 0 },
		"0 0 * * *":       func(at time.Time) bool { return at.Hour() == 0 && at.Minute() == 0 },
		"15,45 1-3 * * *": func(at time.Time) bool { return at.Hour() >= 1 && at.Hour() <= 3 && at.Minute()%30 == 15 },
		"30 23 * * 6-7":   func(at time.Time) bool { return at.Hour() == 23 && at.Minute() == 30 && at.Weekday()%6 == 0 },
		"0 0,1 * * 0":     func(at time.Time) bool { return at.Hour() <= 1 && at.Minute() == 0 && at.Weekday() == 0 },
	}
	years := map[string]int{
		"Europe/Berlin": 2040, "Australia/Lord_Howe": 2027, "America/Santiago": 2027, "America/Havana": 2027,
		"Asia/Beirut": 2027, "Pacific/Apia": 2011,
	}
	for name, year := range years {
		zone, err := time.LoadLocation(name)
		must.NoError(t, err)
		start := time.Date(year, 1, 10, 0, 0, 0, 0, zone)
		end := start.AddDate(1, 0, 0)
		for spec, matches := range schedules {
			schedule, err := parseCron(spec)
			must.NoError(t, err)
			last := start.Add(-time.Second)
			unreached := start.UTC().Add(offsetAt(start))
			for at := start; at.Before(end); at = at.Add(15 * time.Minute) {
				due := false
				for ; !unreached.After(at.UTC().Add(offsetAt(at))); unreached = unreached.Add(15 * time.Minute) {
					due = due || matches(unreached)
				}
				if spec == "15 * * * *" {
					due = matches(at)
				}
				if due {
					must.Eq(t, at.String(), schedule.next(last).String(), must.Sprintf("%s in %s after %v", spec, name, last))
					last = at
				}
			}
		}
	}
}
