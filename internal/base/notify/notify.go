// Package notify wakes a loop without waiting for it.
package notify

// Send puts a signal into a channel that buffers one. Signals that the loop has not taken yet count as one.
func Send(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Clear takes the signal, if there is one.
func Clear(c <-chan struct{}) {
	select {
	case <-c:
	default:
	}
}
