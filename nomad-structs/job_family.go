package structs

import "strings"

// SubmittedID returns the ID of the job that someone submitted: the job's own, or that of the
// job from which it was dispatched or launched. Variables and policies go by it, since
// a child's ID cannot be known in advance.
func (j *Job) SubmittedID() string {
	switch {
	case j.ParentID == "":
		return j.ID
	case j.Dispatched && strings.HasPrefix(j.ID, j.ParentID+"/periodic-"):
		// Its parent was dispatched, and so is named GRANDPARENT/dispatch-SUFFIX. No suffix holds a slash.
		return j.ParentID[:max(0, strings.LastIndex(j.ParentID, "/"))]
	}
	return j.ParentID
}
