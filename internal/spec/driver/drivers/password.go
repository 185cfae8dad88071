package drivers

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Redacted stands in for a registry's password.
const Redacted = "[REDACTED]"

var oneReference = regexp.MustCompile("^" + structs.ReferencePattern + "$")

// IsSecret reports whether a password is written out, and not only referred to.
func IsSecret(password string) bool { return password != "" && !oneReference.MatchString(password) }

// Passwords returns the registry passwords that a task's auth blocks write out, whatever its driver.
func Passwords(task *structs.Task) (passwords []string) {
	withoutPassword(task.Config["auth"], func(password string) { passwords = append(passwords, password) })
	return passwords
}

// withoutPassword copies an auth block, or a list of them.
func withoutPassword(auth any, found func(string)) any {
	switch auth := auth.(type) {
	case []any:
		blocks := make([]any, len(auth))
		for i, block := range auth {
			blocks[i] = withoutPassword(block, found)
		}
		return blocks
	case map[string]any:
		if value := auth["password"]; value != nil && IsSecret(fmt.Sprint(value)) {
			found(fmt.Sprint(value))
			block := maps.Clone(auth)
			block["password"] = Redacted
			return block
		}
	}
	return auth
}

// Redact returns a copy of a job without its registry passwords, or the job itself if it has none.
func Redact(job *structs.Job) *structs.Job {
	hasPassword := func(task *structs.Task) bool { return len(Passwords(task)) > 0 }
	groupHasPassword := func(group *structs.TaskGroup) bool { return slices.ContainsFunc(group.Tasks, hasPassword) }
	if !slices.ContainsFunc(job.TaskGroups, groupHasPassword) {
		return job
	}
	shown := *job
	shown.TaskGroups = slices.Clone(job.TaskGroups)
	for i, original := range job.TaskGroups {
		group := *original
		group.Tasks = slices.Clone(group.Tasks)
		shown.TaskGroups[i] = &group
		for j, task := range group.Tasks {
			if hasPassword(task) {
				bare := *task
				group.Tasks[j] = &bare
				bare.Config = maps.Clone(task.Config)
				bare.Config["auth"] = withoutPassword(task.Config["auth"], func(string) {})
			}
		}
	}
	return &shown
}
