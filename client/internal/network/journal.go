package network

import (
	"encoding/json"
	"os"
	"path/filepath"
)

// progress is how far a network's chain of plugins has come. Its format is the Attachment's.
type progress struct {
	// Added counts the plugins, from the first, whose ADD has succeeded and
	// whose DEL has not. The next one may have done part of its work.
	Added int
	// Result is the answer of the last plugin that was added.
	Result json.RawMessage `json:",omitempty"`
}

func (c *chain) journalPath() string {
	return filepath.Join(c.attachment.dir(), c.network.Interface+".json")
}

// record replaces the journal. It need not reach the disk: a crash of the host
// takes the links and rules with it, and leases are found without a journal.
func (c *chain) record(done progress) error {
	content, err := json.Marshal(done)
	if err != nil {
		return err
	}
	next := c.journalPath() + ".next"
	if err := os.WriteFile(next, content, 0o600); err != nil {
		return err
	}
	return os.Rename(next, c.journalPath())
}

// recall reads the journal, and reports whether there is a usable one.
func (c *chain) recall() (progress, bool) {
	var done progress
	content, err := os.ReadFile(c.journalPath())
	if err != nil || json.Unmarshal(content, &done) != nil {
		return progress{}, false
	}
	return done, true
}
