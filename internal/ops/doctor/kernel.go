package doctor

import (
	"io/fs"
	"strings"
)

// modules are those that networks load on first use, with what needs each.
var modules = [][2]string{
	{"veth", "bridge mode"}, {"bridge", "bridge mode"}, {"nf_conntrack", "NAT and port mapping"},
	{"nf_tables", "NAT and port mapping"}, {"vxlan", "a cluster network"},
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
	r.modules(root, "lib/modules/"+release)
}

func (r *Report) modules(root fs.FS, dir string) {
	listed := read(root, dir+"/modules.builtin") + read(root, dir+"/modules.dep")
	var present, unknown []string
	for _, module := range modules {
		name := module[0]
		switch _, err := fs.Stat(root, "sys/module/"+name); {
		case err == nil || strings.Contains(listed, "/"+name+".ko"):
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
