package structs

import "fmt"

// Copy returns a deep copy of the job, exactly as a server would store it. It
// panics if a free-form field holds a value that JSON could not have produced.
func (j *Job) Copy() *Job {
	copied := new(Job)
	encoded, err := j.MarshalMsg(nil)
	if err == nil {
		_, err = copied.UnmarshalMsg(encoded)
	}
	if err != nil {
		panic(fmt.Sprintf("copy job %q: %v", j.ID, err))
	}
	return copied
}
