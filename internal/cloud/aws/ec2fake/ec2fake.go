// Package ec2fake is a strict stand-in for EC2, for tests. It speaks the query
// protocol to the real SDK, and does what moto does not: it enforces limits, pages,
// honours client tokens, throttles, and shows changes late.
package ec2fake

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Options say how awkward the fake is. The zero value is the least so.
type Options struct {
	// PageSize is the most that a list returns at once, whatever was asked for.
	PageSize int
	// Lag is how long lists show an interface as it was, and calls deny a new one.
	Lag time.Duration
	// Settle is how long attaching and detaching take.
	Settle time.Duration
	// Rate is the requests per second that each action allows, and Burst its bucket. 0 allows any.
	Rate  float64
	Burst int
	// NoTrunks is for an account that AWS has not allowed to use them.
	NoTrunks bool
	// Attached is called, and must not call the fake, when an interface reaches an instance.
	Attached func(Interface)
}

// Failure is an error that EC2 answers with.
type Failure struct{ Code, Message string }

// Throttling is what EC2 answers to too many requests.
var Throttling = &Failure{"RequestLimitExceeded", "Request limit exceeded."}

func fail(code, format string, args ...any) *Failure {
	return &Failure{code, fmt.Sprintf(format, args...)}
}

// An Interceptor stands around a request. It may fail it, hold it up, or carry it
// out and lose the answer.
type Interceptor func(action string, params url.Values, carryOut func() *Failure) *Failure

// EC2 is one account in one region. It is an http.Handler.
type EC2 struct {
	options Options

	mu         sync.Mutex
	intercept  Interceptor
	buckets    map[string]*rate.Limiter
	calls      map[string]int
	throttled  int
	userAgent  string
	serial     int
	subnets    map[string]Subnet
	instances  map[string]*Instance
	volumes    map[string]string // their zones
	interfaces map[string]*record
	tokens     map[string]receipt
}

// New returns an empty account.
func New(options Options) *EC2 {
	return &EC2{
		options: options, buckets: map[string]*rate.Limiter{}, calls: map[string]int{}, subnets: map[string]Subnet{},
		instances: map[string]*Instance{}, volumes: map[string]string{}, interfaces: map[string]*record{}, tokens: map[string]receipt{},
	}
}

// answer is the content of a response. Each action sets its own fields.
type answer struct {
	XMLName       xml.Name
	Reservations  []reservationXML `xml:"reservationSet>item"`
	InstanceTypes []typeXML        `xml:"instanceTypeSet>item"`
	Subnets       []subnetXML      `xml:"subnetSet>item"`
	Volumes       []volumeXML      `xml:"volumeSet>item"`
	Interfaces    []interfaceXML   `xml:"networkInterfaceSet>item"`
	Associations  []associationXML `xml:"interfaceAssociationSet>item"`
	Interface     *interfaceXML    `xml:"networkInterface"`
	Association   *associationXML  `xml:"interfaceAssociation"`
	AttachmentID  string           `xml:"attachmentId,omitempty"`
	NextToken     string           `xml:"nextToken,omitempty"`
}

type action struct {
	run func(*EC2, url.Values, *answer) *Failure
	// params has the first word of each parameter that it takes. Those with ! are required.
	params string
}

const listParams = "Filter MaxResults NextToken"

var actions = map[string]action{
	"DescribeInstances":                  {(*EC2).describeInstances, listParams},
	"DescribeInstanceTypes":              {(*EC2).describeInstanceTypes, "InstanceType! NextToken"},
	"DescribeSubnets":                    {(*EC2).describeSubnets, listParams},
	"DescribeVolumes":                    {(*EC2).describeVolumes, "VolumeId!"},
	"DescribeNetworkInterfaces":          {(*EC2).describeInterfaces, listParams},
	"DescribeTrunkInterfaceAssociations": {(*EC2).describeAssociations, listParams},
	// EC2 itself would do without the token and the tags.
	"CreateNetworkInterface": {(*EC2).create,
		"SubnetId! ClientToken! TagSpecification! Description InterfaceType PrivateIpAddress SecurityGroupId"},
	"CreateNetworkInterfacePermission": {(*EC2).permit, "NetworkInterfaceId! Permission! AwsAccountId!"},
	"DeleteNetworkInterface":           {(*EC2).delete, "NetworkInterfaceId!"},
	"AttachNetworkInterface":           {(*EC2).attach, "NetworkInterfaceId! InstanceId! DeviceIndex!"},
	"DetachNetworkInterface":           {(*EC2).detach, "AttachmentId!"},
	"ModifyNetworkInterfaceAttribute":  {(*EC2).modify, "NetworkInterfaceId! Attachment!"},
	"AssociateTrunkInterface":          {(*EC2).associate, "BranchInterfaceId! TrunkInterfaceId! VlanId! ClientToken!"},
	"DisassociateTrunkInterface":       {(*EC2).disassociate, "AssociationId! ClientToken"},
}

func (e *EC2) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_ = r.ParseForm() // What is missing is refused below.
	name := r.PostForm.Get("Action")
	out := &answer{XMLName: xml.Name{Local: name + "Response"}}
	carryOut := func() *Failure { return e.carryOut(name, r, out) }
	e.mu.Lock()
	intercept := e.intercept
	e.calls[name]++
	e.userAgent = r.UserAgent()
	e.mu.Unlock()
	if intercept == nil {
		intercept = func(_ string, _ url.Values, carryOut func() *Failure) *Failure { return carryOut() }
	}
	w.Header().Set("Content-Type", "text/xml;charset=UTF-8")
	failure := intercept(name, r.PostForm, carryOut)
	if failure == nil {
		_ = xml.NewEncoder(w).Encode(out) // The caller may be gone.
		return
	}
	statuses := map[string]int{Throttling.Code: http.StatusServiceUnavailable, "InternalError": http.StatusInternalServerError}
	w.WriteHeader(cmp.Or(statuses[failure.Code], http.StatusBadRequest))
	_ = xml.NewEncoder(w).Encode(struct {
		XMLName xml.Name `xml:"Response"`
		Error   *Failure `xml:"Errors>Error"`
	}{Error: failure})
}

func (e *EC2) carryOut(name string, r *http.Request, out *answer) *Failure {
	e.mu.Lock()
	defer e.mu.Unlock()
	action, known := actions[name]
	switch {
	case !strings.HasPrefix(r.Header.Get("Authorization"), "AWS4-HMAC-SHA256 "):
		return fail("AuthFailure", "The request is not signed.")
	case !known || r.PostForm.Get("Version") != "2016-11-15":
		return fail("InvalidAction", "The action %s is not valid for this web service.", name)
	case !e.admit(name):
		e.throttled++
		return Throttling
	}
	if failure := action.check(r.PostForm); failure != nil {
		return failure
	}
	e.settle()
	return action.run(e, r.PostForm, out)
}

func (e *EC2) admit(action string) bool {
	if e.buckets[action] == nil {
		e.buckets[action] = rate.NewLimiter(rate.Limit(e.options.Rate), e.options.Burst)
	}
	return e.options.Rate == 0 || e.buckets[action].Allow()
}

func (a action) check(params url.Values) *Failure {
	given := map[string]bool{}
	for key := range params {
		word, _, _ := strings.Cut(key, ".")
		given[word] = true
	}
	for param := range strings.FieldsSeq(a.params + " Action Version") {
		word, required := strings.CutSuffix(param, "!")
		if required && !given[word] {
			return fail("MissingParameter", "The request must contain the parameter %s.", word)
		}
		delete(given, word)
	}
	for word := range given {
		return fail("UnknownParameter", "The parameter %s is not recognized.", word)
	}
	return nil
}

// Intercept replaces the interceptor. Nil removes it.
func (e *EC2) Intercept(intercept Interceptor) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.intercept = intercept
}

// Calls returns how often an action has been asked for.
func (e *EC2) Calls(action string) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.calls[action]
}

// Throttled returns how many requests went over Options.Rate.
func (e *EC2) Throttled() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.throttled
}

// UserAgent returns that of the last request.
func (e *EC2) UserAgent() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.userAgent
}

func (e *EC2) newID(prefix string) string {
	e.serial++
	return fmt.Sprintf("%s-%017x", prefix, e.serial)
}

// SetEnvironment gives the SDK, in this process and its children, made-up keys, and
// keeps it from any metadata service and from the account of whoever runs the tests.
func SetEnvironment() {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		os.Setenv(name, value)
	}
}
