package httpapi

import (
	"sync"
	"time"
)

// keptFor is how long a view outlasts its last use. It holds rows that the state may have dropped since.
const keptFor = 5 * time.Minute

// kept is a view of the state that each request brings up to date, so that its cost follows the change. It begins as the zero V.
type kept[V any] struct {
	mu     sync.Mutex
	view   *V
	expiry *time.Timer
}

// use calls do while no other request has the view.
func (k *kept[V]) use(do func(*V)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	view := k.view
	if view == nil {
		view = new(V)
	}
	k.view = nil // after a panic it would be half changed
	do(view)
	k.view = view
	if k.expiry == nil {
		k.expiry = time.AfterFunc(keptFor, k.drop)
	}
	k.expiry.Reset(keptFor)
}

func (k *kept[V]) drop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.view = nil
}
