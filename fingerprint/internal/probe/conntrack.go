package probe

import "io/fs"

// Conntrack reports the connection tracking settings in force. There are none
// until the kernel has loaded its module.
func Conntrack(root fs.FS) Attributes {
	attributes := Attributes{}
	for name, file := range map[string]string{
		"conntrack.max":                     "nf_conntrack_max",
		"conntrack.hashsize":                "nf_conntrack_buckets",
		"conntrack.tcp_established_timeout": "nf_conntrack_tcp_timeout_established",
	} {
		setIfKnown(attributes, name, content(root, "proc/sys/net/netfilter/"+file))
	}
	return attributes
}
