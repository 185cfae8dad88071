package state

// ReportAllocsBatch is several ReportAllocs in one entry. Result.Rejected has those that are refused.
type ReportAllocsBatch struct{ Nodes []ReportAllocs }

func (c *ReportAllocsBatch) apply(t *tx) error {
	for i := range c.Nodes {
		t.result.reject(i, c.Nodes[i].apply(t))
	}
	return nil
}

// ReportHealthBatch is several ReportHealth in one entry. Result.Rejected has those that are refused.
type ReportHealthBatch struct{ Nodes []ReportHealth }

func (c *ReportHealthBatch) apply(t *tx) error {
	for i := range c.Nodes {
		t.result.reject(i, c.Nodes[i].apply(t))
	}
	return nil
}

// reject notes the cause, if there is one, for which a part of a batch was not applied.
func (r *Result) reject(position int, cause error) {
	if cause == nil {
		return
	}
	if r.Rejected == nil {
		r.Rejected = map[int]error{}
	}
	r.Rejected[position] = cause
}
