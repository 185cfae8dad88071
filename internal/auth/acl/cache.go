package acl

import "sync"

// maxCached bounds what old versions of policies can pile up.
const maxCached = 1024

// Cache parses each policy once. It goes by the text of the rules, so no change
// to a policy can leave it out of date. The zero value is ready to use.
type Cache struct {
	mu     sync.RWMutex
	parsed map[string]*Grants
}

// Parse is the package's Parse.
func (c *Cache) Parse(source string) (*Grants, error) {
	c.mu.RLock()
	grants := c.parsed[source]
	c.mu.RUnlock()
	if grants != nil {
		return grants, nil
	}
	grants, err := Parse(source)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parsed == nil || len(c.parsed) >= maxCached {
		c.parsed = map[string]*Grants{}
	}
	c.parsed[source] = grants
	return grants, nil
}
