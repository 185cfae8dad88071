package supervisor

import (
	"errors"
	"io/fs"
)

// What follows works from the records, without the supervisor's help, and so
// also with one from an older version.

// RunIDs returns the IDs of the runs that are not forgotten: the containers, or else the others.
func (c *Client) RunIDs(containers bool) (ids []string, err error) {
	saved, err := records(c.dir).LoadAll()
	for id, record := range saved {
		if (record.Runtime != "") == containers {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Leader returns the ID of the run's first process, or 0 once that has ended.
func (c *Client) Leader(runID string) (int, error) {
	saved, err := records(c.dir).Load(runID)
	if err != nil || saved.Exit != nil {
		return 0, err
	}
	return saved.Family.Leader.PID, nil
}

// Cgroup returns the path of a container's cgroup, or "" if there is no such run.
func (c *Client) Cgroup(runID string) (string, error) {
	saved, err := records(c.dir).Load(runID)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return saved.Cgroup, nil
}
