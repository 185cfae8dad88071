package structs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// CoreSet lists processor cores by the kernel's numbers, in ascending order.
type CoreSet []uint16

// ParseCoreSet reads a list such as "0-3,8".
func ParseCoreSet(text string) (CoreSet, error) {
	var cores CoreSet
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(to, 10, 16)
		if firstErr != nil || lastErr != nil || first > last || len(cores) > 1<<16 {
			return nil, fmt.Errorf(`%q is not a list of cores such as "0-3,8"`, text)
		}
		for core := first; core <= last; core++ {
			cores = append(cores, uint16(core))
		}
	}
	slices.Sort(cores)
	return slices.Compact(cores), nil
}

// String returns the form that ParseCoreSet and the kernel read.
func (c CoreSet) String() string {
	var parts []string
	for len(c) > 0 {
		run := 1
		for run < len(c) && c[run] == c[run-1]+1 {
			run++
		}
		part := strconv.Itoa(int(c[0]))
		if run > 1 {
			part += "-" + strconv.Itoa(int(c[run-1]))
		}
		parts = append(parts, part)
		c = c[run:]
	}
	return strings.Join(parts, ",")
}

// Without returns a new set that lacks the other's cores.
func (c CoreSet) Without(other CoreSet) CoreSet {
	return slices.DeleteFunc(slices.Clone(c), func(core uint16) bool {
		_, found := slices.BinarySearch(other, core)
		return found
	})
}

// TaskCores returns the cores on which the node runs tasks. It has none if it cannot pin a task.
func (n *Node) TaskCores() CoreSet {
	return n.NodeResources.Cpu.ReservableCpuCores.Without(n.ReservedResources.Cpu.ReservedCpuCores)
}
