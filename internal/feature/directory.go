package feature

// Directory gives each service virtual addresses, and nodes a feed of the service network.
const Directory = 2
