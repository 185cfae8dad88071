package probe

import (
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// kernelRetry is how often a missing feature is tried again, in case its module has been installed.
const kernelRetry = 10 * time.Second

// shaping is what an allocation's bandwidth block needs.
var shaping = []cni.KernelFeature{{Kind: cni.TokenBucket}, {Kind: cni.LinkType, Name: "ifb"}, {Kind: cni.Redirect}}

// kernel remembers which optional features the kernel has.
type kernel struct {
	answers map[cni.KernelFeature]kernelAnswer
}

type kernelAnswer struct {
	missing bool
	at      time.Time
}

// problems names the features that the kernel lacks.
func (k *kernel) problems(root fs.FS, features []cni.KernelFeature, fresh bool) []string {
	if k.answers == nil {
		k.answers = map[cni.KernelFeature]kernelAnswer{}
	}
	var problems []string
	for _, feature := range features {
		answer, known := k.answers[feature]
		if !known || answer.missing && (fresh || time.Since(answer.at) > kernelRetry) {
			answer = kernelAnswer{missing: !loadable(root, moduleOf(feature)) && kernelLacks(feature), at: time.Now()}
			k.answers[feature] = answer
		}
		if answer.missing {
			problems = append(problems, missingFeature(feature))
		}
	}
	return problems
}

func moduleOf(feature cni.KernelFeature) string {
	switch {
	case feature.Kind == cni.TokenBucket:
		return "sch_tbf"
	case feature.Kind == cni.Redirect:
		return "act_mirred"
	case feature.Kind != cni.LinkType:
		return ""
	case feature.Name == "vlan":
		return "8021q"
	}
	return feature.Name
}

// loadable reports whether the kernel can load a module when a plugin needs it.
// A trial would load it now, and some modules then add interfaces to the host.
func loadable(root fs.FS, module string) bool {
	if module == "" || content(root, "proc/sys/kernel/modules_disabled") == "1" {
		return false
	}
	modules := content(root, "lib/modules/"+content(root, "proc/sys/kernel/osrelease")+"/modules.dep")
	return strings.Contains(modules, "/"+module+".ko")
}

func missingFeature(feature cni.KernelFeature) string {
	switch feature.Kind {
	case cni.LinkType:
		return fmt.Sprintf("the kernel cannot make %s links: install its module %s", feature.Name, moduleOf(feature))
	case cni.TokenBucket:
		return "the kernel lacks the tbf qdisc, which bandwidth needs: install its module " + moduleOf(feature)
	case cni.Redirect:
		return "the kernel cannot redirect arriving packets: install its modules sch_ingress, cls_u32 and act_mirred"
	case cni.BridgeVLANs:
		return "the kernel's bridges cannot filter VLANs: use one with CONFIG_BRIDGE_VLAN_FILTERING"
	case cni.TunDevice:
		return "tap needs /dev/net/tun: install the kernel's module tun"
	case cni.RoutingRules:
		return "the kernel lacks the routing rules that sbr needs: use one with CONFIG_IP_MULTIPLE_TABLES"
	}
	key := strings.ReplaceAll(strings.Replace(feature.Name, "/lo/", "/IFNAME/", 1), "/", ".")
	return fmt.Sprintf("tuning: this kernel has no sysctl %s that a network namespace can set: remove it", key)
}
