// Package pqueue is a priority queue of values. Unlike container/heap it does
// not box them, which matters where it runs once for each placement.
package pqueue

// Queue is a binary heap.
type Queue[T any] struct {
	before func(a, b T) bool
	items  []T
}

// New returns a queue of items, which it takes over, in linear time.
func New[T any](before func(a, b T) bool, items []T) Queue[T] {
	q := Queue[T]{before, items}
	for i := len(items)/2 - 1; i >= 0; i-- {
		q.sink(i)
	}
	return q
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return len(q.items) }

// Peek returns the first item.
func (q *Queue[T]) Peek() T { return q.items[0] }

// Push adds an item.
func (q *Queue[T]) Push(item T) {
	q.items = append(q.items, item)
	for i := len(q.items) - 1; i > 0 && q.before(q.items[i], q.items[(i-1)/2]); i = (i - 1) / 2 {
		q.items[i], q.items[(i-1)/2] = q.items[(i-1)/2], q.items[i]
	}
}

// Pop removes and returns the first item.
func (q *Queue[T]) Pop() T {
	first, last := q.items[0], len(q.items)-1
	q.items[0] = q.items[last]
	clear(q.items[last:])
	q.items = q.items[:last]
	q.sink(0)
	return first
}

// ReplaceFirst is Pop followed by Push.
func (q *Queue[T]) ReplaceFirst(item T) {
	q.items[0] = item
	q.sink(0)
}

func (q *Queue[T]) sink(i int) {
	for child := 2*i + 1; child < len(q.items); i, child = child, 2*child+1 {
		if child+1 < len(q.items) && q.before(q.items[child+1], q.items[child]) {
			child++
		}
		if !q.before(q.items[child], q.items[i]) {
			return
		}
		q.items[i], q.items[child] = q.items[child], q.items[i]
	}
}

// Reorder puts the items in another order, in linear time.
func (q *Queue[T]) Reorder(before func(a, b T) bool) { *q = New(before, q.items) }
