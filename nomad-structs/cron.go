package structs

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/cronexpr"
)

// cron is a schedule of wall-clock times. cronexpr serves as its calendar, but is
// given neither a time zone nor a range of weekdays, both of which it gets wrong.
type cron struct{ calendar *cronexpr.Expression }

var (
	weekdayNames = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
	monthNames   = []string{"", "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"}

	cronRange   = regexp.MustCompile(`^(\w+)-(\w+)(?:/(\d+))?$`)
	zeroWeekday = regexp.MustCompile(`^0(\d)`)
)

// weekdayField returns the position of the day of week: a seventh field puts seconds in front.
func weekdayField(fields []string) int {
	if len(fields) >= 7 {
		return 5
	}
	return 4
}

func parseCron(spec string) (cron, error) {
	// The spec is first read as it is written, so that a mistake is named in its own words.
	if _, err := cronexpr.Parse(spec); err != nil {
		return cron{}, errors.New(strings.TrimSpace(err.Error()))
	}
	fields := strings.Fields(strings.ToLower(spec))
	if at := weekdayField(fields); at < len(fields) && !strings.Contains(spec, "@") {
		terms := strings.Split(fields[at], ",")
		for i, term := range terms {
			terms[i] = listWeekdays(term)
		}
		fields[at] = strings.Join(terms, ",")
	}
	calendar, err := cronexpr.Parse(strings.Join(fields, " "))
	return cron{calendar}, err
}

// listWeekdays turns a range into a list. cronexpr ends "5-7" on Saturday, takes
// "0-0" for the whole week, and reads "05" as Sunday.
func listWeekdays(term string) string {
	term = zeroWeekday.ReplaceAllString(term, "$1")
	parts := cronRange.FindStringSubmatch(term)
	if parts == nil {
		return term
	}
	first, last := weekdayBounds(parts[1], parts[2])
	if first > last {
		return fmt.Sprintf("%d-%d", first, last)
	}
	step, _ := strconv.Atoi(parts[3])
	var days []string
	for day := first; day <= last; day += max(step, 1) {
		days = append(days, strconv.Itoa(day%7))
	}
	return strings.Join(days, ",")
}

// weekdayBounds takes Sunday for 0 at the start of a range, and for 7 at the end of one that starts on another day.
func weekdayBounds(from, to string) (first, last int) {
	first = cronNumber(from) % 7
	last = cronNumber(to)
	switch {
	case first == 0 && cronNumber(from) == last:
		last = 0
	case last == 0 && first > 0:
		last = 7
	}
	return first, last
}

// cronNumber returns the number that a valid value of any field stands for.
func cronNumber(value string) int {
	name := value[:min(3, len(value))]
	number, _ := strconv.Atoi(value)
	return max(number, slices.Index(weekdayNames, name), slices.Index(monthNames, name))
}

// checkCronTerms finds what cronexpr would pass over in silence, in a spec that it can parse.
func checkCronTerms(spec string) error {
	fields := strings.Fields(strings.ToLower(spec))
	switch {
	case strings.Contains(spec, "@") && (len(fields) > 1 || strings.Count(spec, "@") > 1):
		return errors.New("a shorthand such as @daily stands alone")
	case len(fields) > 7:
		return fmt.Errorf("it has %d fields, and there can be at most 7", len(fields))
	}
	for i, field := range fields {
		for term := range strings.SplitSeq(field, ",") {
			parts := cronRange.FindStringSubmatch(term)
			if parts == nil {
				continue
			}
			first, last := cronNumber(parts[1]), cronNumber(parts[2])
			if i == weekdayField(fields) {
				first, last = weekdayBounds(parts[1], parts[2])
			}
			if first > last {
				return fmt.Errorf("the range %s runs backwards: split it, as 22-2 into 22-23,0-2", term)
			}
		}
	}
	return nil
}

// next returns the first moment after a given one at which the clocks of its zone reach a time of
// the schedule, or zero. A time that they skip is due as they jump, and one that they repeat only at first.
// A time that is due every hour is exempt, since its launches are to stay an hour apart.
func (c cron) next(after time.Time) time.Time {
	zone := after.Location()
	for from := after.Truncate(time.Second).Add(time.Second); ; {
		// Until end, the zone's clocks are a fixed offset from UTC.
		offset := offsetAt(from)
		start, end := from.ZoneBounds()
		if !end.IsZero() && !end.After(from) { // as on the last day of a leap year, where Go extrapolates the rules
			end = from.Add(time.Hour)
		}
		now := from.UTC().Add(offset)
		shown := c.nextShown(now.Add(-time.Second))
		// The clocks were about to show unchanged when they took this offset.
		switch unchanged := start.UTC().Add(offsetAt(start.Add(-time.Second))); {
		case from.Equal(start) && unchanged.Before(now):
			skipped := c.nextShown(unchanged.Add(-time.Second))
			if !skipped.IsZero() && skipped.Before(now) && !c.isHourly(skipped) {
				return from
			}
		case !shown.IsZero() && shown.Before(unchanged) && !c.isHourly(shown):
			shown = c.nextShown(unchanged.Add(-time.Second))
		}
		switch at := shown.Add(-offset).In(zone); {
		case !shown.IsZero() && (end.IsZero() || at.Before(end)):
			return at
		case shown.IsZero() && (end.IsZero() || end.Sub(from) > 24*time.Hour): // no clock goes back so far
			return time.Time{}
		}
		from = end.In(zone)
	}
}

func offsetAt(moment time.Time) time.Duration {
	_, seconds := moment.Zone()
	return time.Duration(seconds) * time.Second
}

// isHourly reports whether a time of the schedule comes in every hour of its day.
func (c cron) isHourly(shown time.Time) bool {
	for hour := range 24 {
		at := shown.Add(time.Duration(hour-shown.Hour()) * time.Hour)
		if !c.nextShown(at.Add(-time.Second)).Equal(at) {
			return false
		}
	}
	return true
}

func (c cron) nextShown(after time.Time) (next time.Time) {
	// cronexpr panics on a field whose only range runs backwards. No time matches that.
	defer func() { _ = recover() }()
	return c.calendar.Next(after)
}
