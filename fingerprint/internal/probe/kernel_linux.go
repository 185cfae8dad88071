package probe

import (
	"errors"
	"io/fs"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

// kernelLacks tries a feature in a network namespace that vanishes afterwards.
// If the trial cannot be made, nothing speaks against the feature.
func kernelLacks(feature cni.KernelFeature) bool {
	answer := make(chan bool, 1)
	go func() {
		defer close(answer)
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			runtime.UnlockOSThread()
			return
		}
		defer home.Close()
		if unix.Unshare(unix.CLONE_NEWNET) != nil {
			runtime.UnlockOSThread()
			return
		}
		lacks := lacksHere(feature)
		if netns.Set(home) == nil { // Otherwise the thread ends with the goroutine.
			runtime.UnlockOSThread()
		}
		answer <- lacks
	}()
	return <-answer
}

// lacksHere tries a feature in the thread's namespace. A kernel that has it may
// refuse the request too, as for a macvlan on loopback, but with another error.
func lacksHere(feature cni.KernelFeature) bool {
	const loopback = 1 // its index
	attrs := netlink.NewLinkAttrs()
	attrs.Name = "trial"
	switch feature.Kind {
	case cni.LinkType:
		attrs.ParentIndex = loopback
		return errors.Is(netlink.LinkAdd(&netlink.GenericLink{LinkAttrs: attrs, LinkType: feature.Name}), unix.EOPNOTSUPP)
	case cni.BridgeVLANs:
		return errors.Is(netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, VlanFiltering: new(true)}), unix.EOPNOTSUPP)
	case cni.TokenBucket:
		root := netlink.QdiscAttrs{LinkIndex: loopback, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT}
		return errors.Is(netlink.QdiscAdd(&netlink.GenericQdisc{QdiscAttrs: root, QdiscType: "tbf"}), unix.ENOENT)
	case cni.Redirect:
		hook := netlink.QdiscAttrs{LinkIndex: loopback, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_INGRESS}
		return netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: hook}) != nil || netlink.FilterAdd(&netlink.U32{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: loopback, Parent: hook.Handle, Protocol: unix.ETH_P_ALL},
			Actions:     []netlink.Action{netlink.NewMirredAction(loopback)},
		}) != nil
	case cni.TunDevice:
		_, err := os.Stat("/dev/net/tun")
		return errors.Is(err, fs.ErrNotExist)
	case cni.RoutingRules:
		rule := netlink.NewRule()
		rule.Table = 100
		err := netlink.RuleAdd(rule)
		return errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT)
	}
	stat, err := os.Stat("/proc/sys/" + feature.Name)
	return errors.Is(err, fs.ErrNotExist) || err == nil && stat.Mode().Perm()&0o200 == 0
}
