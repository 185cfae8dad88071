package feature

// SelfDrain lets a node drain itself when its agent stops, and become eligible when that returns.
const SelfDrain = 2
