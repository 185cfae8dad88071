package ec2fake

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// values reads a parameter that is a list.
func values(params url.Values, name string) (list []string) {
	for i := 1; params.Has(fmt.Sprintf("%s.%d", name, i)); i++ {
		list = append(list, params.Get(fmt.Sprintf("%s.%d", name, i)))
	}
	return list
}

// listing describes one of the actions that list things.
type listing[T any] struct {
	items   map[string]T
	largest int // MaxResults
	filters map[string]func(T) string
	tags    func(T) map[string]string
}

// page returns the next items that match. As in EC2, a page may be empty and not
// be the last: the first always is, if the fake has a page size.
func (l listing[T]) page(e *EC2, params url.Values, out *answer) ([]T, *Failure) {
	size, err := strconv.Atoi(cmp.Or(params.Get("MaxResults"), strconv.Itoa(l.largest)))
	if err != nil || size < 5 || size > l.largest {
		return nil, fail("InvalidParameterValue", "MaxResults must be from 5 to %d.", l.largest)
	}
	after, resumed := strings.CutPrefix(params.Get("NextToken"), "after:")
	if !resumed && after != "" {
		return nil, fail("InvalidPaginationToken", "The token is not valid.")
	}
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(l.items)), func(id string) bool { return id <= after })
	for i := 1; params.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		name := params.Get(fmt.Sprintf("Filter.%d.Name", i))
		wanted := values(params, fmt.Sprintf("Filter.%d.Value", i))
		field := l.filters[name]
		if key, isTag := strings.CutPrefix(name, "tag:"); isTag && l.tags != nil {
			field = func(item T) string { return l.tags(item)[key] }
		}
		if field == nil || len(wanted) == 0 || len(wanted) > 200 {
			return nil, fail("InvalidParameterValue", "The filter '%s' is invalid.", name)
		}
		ids = slices.DeleteFunc(ids, func(id string) bool { return !slices.Contains(wanted, field(l.items[id])) })
	}
	size = min(size, cmp.Or(e.options.PageSize, size))
	switch {
	case len(ids) > size && !resumed && e.options.PageSize > 0:
		ids = nil
		out.NextToken = "after:"
	case len(ids) > size:
		ids, out.NextToken = ids[:size], "after:"+ids[size-1]
	}
	var items []T
	for _, id := range ids {
		items = append(items, l.items[id])
	}
	return items, nil
}
