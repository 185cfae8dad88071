package acl

import (
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/pattern"
)

// subject is a kind of block in a policy.
type subject struct {
	// names is what the block's label must match. It is nil for a block without one.
	names pattern.Lazy
	// policies has the capabilities that each value of the key policy stands for.
	policies map[string][]Capability
	// capabilities are the values of the key capabilities, besides deny.
	capabilities []Capability
}

func words(text string) []Capability {
	var capabilities []Capability
	for word := range strings.FieldsSeq(text) {
		capabilities = append(capabilities, Capability(word))
	}
	return capabilities
}

// The language is all of Nomad's, so that a policy written for it is accepted
// even where it speaks of what Berth does not have.
var (
	namePattern = pattern.NewLazy(`^[a-zA-Z0-9_*-]{1,128}$`)

	namespaceRead = words(`list-jobs parse-job read-job read-job-scaling list-scaling-policies read-scaling-policy
		csi-list-volume csi-read-volume host-volume-read`)
	namespaceWrite = slices.Concat(namespaceRead, words(`submit-job dispatch-job scale-job read-logs read-fs alloc-exec
		alloc-lifecycle csi-mount-volume csi-write-volume host-volume-create submit-recommendation`))

	namespaceSubject = subject{
		names: namePattern,
		policies: map[string][]Capability{
			"deny": {deny}, "read": namespaceRead, "write": namespaceWrite,
			"scale": words(`read-job read-job-scaling scale-job list-scaling-policies read-scaling-policy submit-recommendation`),
		},
		capabilities: slices.Concat(namespaceWrite, words(`alloc-node-exec sentinel-override csi-register-plugin
			host-volume-register host-volume-write host-volume-delete register-job revert-job deregister-job purge-job
			evaluate-job plan-job tag-job-version stable-job fail-deployment pause-deployment promote-deployment
			unblock-deployment cancel-deployment set-alloc-health-deployment gc-allocation pause-allocation
			force-periodic-job delete-service-registration write-network-policy`)),
	}
	variablePathSubject = subject{names: pattern.NewLazy(`^[^/]`), capabilities: []Capability{List, Read, Write, Destroy}}

	readOrWrite   = map[string][]Capability{"deny": {deny}, "read": {Read}, "write": {Read, Write}}
	operatorRead  = words("read license-read keyring-read")
	operatorWrite = slices.Concat(operatorRead, words("write snapshot-save keyring-rotate keyring-delete"))

	subjects = map[string]subject{
		"namespace": namespaceSubject,
		"node_pool": {
			names: namePattern, capabilities: []Capability{Read, Write, Delete},
			policies: map[string][]Capability{"deny": {deny}, "read": {Read}, "write": {Read, Write, Delete}},
		},
		"host_volume": {
			names: namePattern, capabilities: words("mount-readonly mount-readwrite"),
			policies: map[string][]Capability{"deny": {deny}, "read": {"mount-readonly"}, "write": {"mount-readonly", "mount-readwrite"}},
		},
		"agent": {policies: readOrWrite},
		"node":  {policies: readOrWrite},
		"operator": {
			policies:     map[string][]Capability{"deny": {deny}, "read": operatorRead, "write": operatorWrite},
			capabilities: words("snapshot-save license-read keyring-read keyring-rotate keyring-delete"),
		},
		"plugin": {
			policies: map[string][]Capability{"deny": {deny}, "list": {"list"}, "read": {"list", Read}, "write": {"list", Read, Write}},
		},
		"quota":    {policies: readOrWrite},
		"sentinel": {policies: readOrWrite},
	}
)
