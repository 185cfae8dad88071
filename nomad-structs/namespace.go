package structs

// Namespace keeps one set of jobs apart from the others.
type Namespace struct {
	Name        string
	Description string
	Meta        map[string]string
	CreateIndex uint64
	ModifyIndex uint64
}
