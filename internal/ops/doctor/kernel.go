package doctor

import (
	"io/fs"
	"strings"
)

// modules are those that networks load on first use, with what needs each.
var modules = [][2]string{
	{"veth", "bridge mode"}, {"bridge", "bridge mode"}, {"nf_conntrack", "NAT and port mapping"},
	{"nf_tables", "NAT and port mapping"}, {"vxlan", "the backend vxlan"},
}

// Kernel checks the features of the Linux whose files are under root.
func (r *Report) Kernel(root fs.FS) {
	var missing []string
	for _, kind := range []string{"net", "mnt", "pid", "ipc", "uts"} {
		if _, err := fs.Lstat(root, "proc/self/ns/"+kind); err != nil {
			missing = append(missing, kind)
		}
	}
	release := strings.TrimSpace(read(root, "proc/sys/kernel/osrelease"))
	if len(missing) > 0 {
		r.Addf("kernel", Warning, "no %s namespaces, which exec and networks need: boot a kernel that has them",
			strings.Join(missing, ", "))
	} else {
		r.Addf("kernel", OK, "Linux %s has the namespaces that tasks use", release)
	}
	dir := "lib/modules/" + release
	listed := read(root, dir+"/modules.builtin") + read(root, dir+"/modules.dep")
	r.modules(root, dir, listed)
	r.wireGuard(root, listed)
}

func hasModule(root fs.FS, listed, name string) bool {
	_, err := fs.Stat(root, "sys/module/"+name)
	return err == nil || strings.Contains(listed, "/"+name+".ko")
}

func (r *Report) wireGuard(root fs.FS, listed string) {
	switch _, err := fs.Stat(root, "dev/net/tun"); {
	case hasModule(root, listed, "wireguard"):
		r.Addf("wireguard", OK, "the kernel has it")
	case err == nil:
		r.Addf("wireguard", OK, "unless the kernel turns out to have it, wireguard-go stands in, which is slower")
	default:
		r.Addf("wireguard", Warning, "no module wireguard and no /dev/net/tun, so no encrypted cluster network: install either")
	}
}

func (r *Report) modules(root fs.FS, dir, listed string) {
	var present, unknown []string
	for _, module := range modules {
		name := module[0]
		switch {
		case hasModule(root, listed, name):
			present = append(present, name)
		case listed == "": // as in a container
			unknown = append(unknown, name)
		default:
			r.Addf("kernel modules", Warning, "no module %s, which %s needs: install the kernel's extra modules", name, module[1])
		}
	}
	if len(present) > 0 {
		r.Addf("kernel modules", OK, "%s", strings.Join(present, ", "))
	}
	if len(unknown) > 0 {
		r.Addf("kernel modules", Skipped, "without /%s there is no telling whether the kernel has %s", dir, strings.Join(unknown, ", "))
	}
}

func read(root fs.FS, name string) string {
	text, _ := fs.ReadFile(root, name) // a missing file is a finding
	return string(text)
}
