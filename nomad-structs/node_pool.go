package structs

// NodePool is a named set of nodes. A job runs in one pool, or in "all".
type NodePool struct {
	Name        string
	Description string
	Meta        map[string]string
	CreateIndex uint64
	ModifyIndex uint64
}
