package template

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// nomadInstance is what nomadService lists.
type nomadInstance struct {
	ID, Name       string
	Node           string // its ID
	Address        string
	Port           int
	Datacenter     string
	Tags           []string
	JobID, AllocID string
	Status         string
}

// consulInstance is what service lists.
type consulInstance struct {
	Node                string // its name
	NodeID, NodeAddress string
	NodeMeta            map[string]string
	ServiceMeta         map[string]string
	Address             string
	ID, Name            string
	Tags                []string
	Status              string
	Port                int
	Weights             struct{ Passing, Warning int }
}

// serviceName is what services and nomadServices list.
type serviceName struct {
	Name string
	Tags []string
}

// serviceQuery is [TAG.]NAME[?PARAMS][@PLACE][~NEAR][|STATUS,...].
var serviceQuery = regexp.MustCompile(`^(?:([^?@~|]+)\.)?([^.?@~|]+)(?:\?([^@~|]*))?(?:@([^~|]+))?(?:~[^|]+)?(?:\|(.+))?$`)

type selector struct {
	tag, name, namespace, place string
	statuses                    []string
}

func parseSelector(text string) (selector, error) {
	match := serviceQuery.FindStringSubmatch(text)
	if match == nil {
		return selector{}, fmt.Errorf("%q is not of the form [TAG.]NAME[@DATACENTER][|STATUS]", text)
	}
	params, err := url.ParseQuery(match[3])
	s := selector{tag: match[1], name: match[2], namespace: params.Get("ns"), place: match[4]}
	params.Del("ns")
	if err != nil || len(params) > 0 {
		return s, fmt.Errorf("in %q, the only parameter can be ns", text)
	}
	for status := range strings.SplitSeq(cmp.Or(match[5], structs.ServicePassing), ",") {
		status = strings.TrimSpace(status)
		if !slices.Contains([]string{"any", "passing", "warning", "critical", "maintenance"}, status) {
			return s, fmt.Errorf("%q is not a status: use any, passing, warning or critical", status)
		}
		s.statuses = append(s.statuses, status)
	}
	return s, nil
}

func (r *rendering) instances(s selector, choose string) (list []structs.ServiceRegistration) {
	params := url.Values{}
	if s.tag != "" {
		params.Set("filter", strconv.Quote(s.tag)+" in Tags")
	}
	if choose != "" {
		params.Set("choose", choose)
	}
	query := Query{Path: "service/" + url.PathEscape(s.name), Namespace: s.namespace, Params: params.Encode()}
	get(r, fmt.Sprintf("service %q", s.name), query, &list)
	return list
}

// nomadService takes a name, or a number, a key and a name. As in Nomad, it
// lists instances whatever their health.
func (r *rendering) nomadService(args ...any) ([]*nomadInstance, error) {
	choose := ""
	switch len(args) {
	case 1:
	case 3:
		count, err := strconv.ParseUint(fmt.Sprint(args[0]), 10, 31)
		if err != nil || fmt.Sprint(args[1]) == "" {
			return nil, errors.New("choosing instances needs a whole number and a key that is not empty")
		}
		choose = fmt.Sprintf("%d|%v", count, args[1])
	default:
		return nil, errors.New("it takes a name, or a number, a key and a name")
	}
	text := fmt.Sprint(args[len(args)-1])
	if text == "" {
		return nil, nil
	}
	s, err := parseSelector(text)
	if err != nil {
		return nil, err
	}
	list := []*nomadInstance{}
	for _, i := range r.instances(s, choose) {
		list = append(list, &nomadInstance{
			ID: i.ID, Name: i.ServiceName, Node: i.NodeID, Address: i.Address, Port: i.Port, Datacenter: i.Datacenter,
			Tags: sorted(i.Tags), JobID: i.JobID, AllocID: i.AllocID, Status: i.Status,
		})
	}
	return list, nil
}

// service takes the statuses as a second argument, too.
func (r *rendering) service(args ...string) ([]*consulInstance, error) {
	if len(args) == 0 || args[0] == "" {
		return nil, nil
	}
	s, err := parseSelector(strings.Join(args, "|"))
	if err != nil {
		return nil, err
	}
	list := []*consulInstance{}
	for _, i := range r.instances(s, "") {
		if s.place != "" && s.place != i.Datacenter || !slices.Contains(s.statuses, i.Status) && !slices.Contains(s.statuses, "any") {
			continue
		}
		instance := &consulInstance{
			Node: i.NodeName, NodeID: i.NodeID, NodeAddress: i.NodeAddress, ServiceMeta: i.Meta,
			Address: i.Address, ID: i.ID, Name: i.ServiceName, Tags: sorted(i.Tags), Status: i.Status, Port: i.Port,
		}
		instance.Weights.Passing, instance.Weights.Warning = i.Weight, i.Weight
		list = append(list, instance)
	}
	slices.SortFunc(list, func(a, b *consulInstance) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
	return list, nil
}

// services ignores a datacenter, since the registry is the whole cluster's.
func (r *rendering) services(...string) []*serviceName {
	var namespaces []api.ServiceNamespace
	get(r, "the list of services", Query{Path: "services"}, &namespaces)
	list := []*serviceName{}
	for _, namespace := range namespaces {
		for _, s := range namespace.Services {
			list = append(list, &serviceName{Name: s.ServiceName, Tags: sorted(s.Tags)})
		}
	}
	return list
}

func sorted(tags []string) []string {
	return append([]string{}, slices.Sorted(slices.Values(tags))...)
}

type tagged interface{ tags() []string }

func (i *nomadInstance) tags() []string  { return i.Tags }
func (i *consulInstance) tags() []string { return i.Tags }
func (s *serviceName) tags() []string    { return s.Tags }

func byTag(list any) (map[string][]any, error) {
	groups := map[string][]any{}
	for _, element := range elements(reflect.ValueOf(list)) {
		service, ok := element.(tagged)
		if !ok {
			return nil, fmt.Errorf("it takes services, not %T", list)
		}
		for _, tag := range service.tags() {
			groups[tag] = append(groups[tag], service)
		}
	}
	return groups, nil
}

// byMeta groups by the values of keys such as "env,shard|int". The suffix pads
// a number, so that the groups sort by it.
func byMeta(keys string, list []*consulInstance) (map[string][]*consulInstance, error) {
	groups := map[string][]*consulInstance{}
	for _, instance := range list {
		var values []string
		for key := range strings.SplitSeq(keys, ",") {
			key, numeric := strings.CutSuffix(key, "|int")
			value := cmp.Or(instance.ServiceMeta[key], "_no_"+key+"_")
			if numeric {
				number, err := strconv.Atoi(cmp.Or(instance.ServiceMeta[key], "0"))
				if err != nil {
					return nil, fmt.Errorf("the meta key %q of %s is not a number", key, instance.ID)
				}
				value = fmt.Sprintf("%05d", number)
			}
			values = append(values, value)
		}
		name := strings.Join(values, "_")
		groups[name] = append(groups[name], instance)
	}
	return groups, nil
}
