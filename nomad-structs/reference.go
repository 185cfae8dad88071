package structs

// ReferencePattern is the regular expression of a reference that a node resolves, such as ${node.datacenter}.
const ReferencePattern = `\$\{[^${}]+\}`
