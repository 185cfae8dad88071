// Package jobfile reads job files, in HCL or JSON, and places their mistakes by line.
package jobfile

import (
	"bytes"
	"fmt"

	"github.com/berth-scheduler/berth/internal/base/textfile"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/jobcheck"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Input is a job file and the values for its variables.
type Input struct {
	Filename   string // for messages only
	Source     []byte
	Vars       []string // NAME=VALUE, as given to -var
	VarFiles   []string // paths
	VarContent string   // the text of one more variable file
	Env        []string // NAME=VALUE, of which NOMAD_VAR_* and BERTH_VAR_* count
	AllowFS    bool     // whether functions such as file may look at the file system
	JSON       bool     // whether Source must be JSON; otherwise its first character tells
	Strict     bool     // whether a value for an undeclared variable is an error, not a warning
}

// File is a parsed job file.
type File struct {
	Job        *structs.Job // as written, without defaults
	Submission *structs.JobSubmission

	name     string
	lines    positions
	warnings []string
}

// parseHere tells mark the FILE:LINE of each expression that is no literal, before it evaluates that.
func parseHere(in Input, mark func(string)) (file *File, err error) {
	defer func() {
		// The expression libraries panic on some values.
		if cause := recover(); cause != nil {
			file = nil
			err = fmt.Errorf("%s: an expression cannot be evaluated: %v", in.Filename, cause)
		}
	}()
	source, err := textfile.ReadFrom(in.Filename, bytes.NewReader(in.Source))
	if err != nil {
		return nil, err
	}
	file = &File{
		Job:        &structs.Job{},
		Submission: &structs.JobSubmission{Source: string(source), Format: "hcl2"},
		name:       in.Filename,
		lines:      positions{},
	}
	if in.JSON || document.StartsLikeJSON(source) {
		file.Submission.Format = "json"
		err = parseJSON(file, in, source)
	} else {
		err = parseHCL(file, in, source, mark)
	}
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Check tells whether the job is valid and, if so, whether it can run. It leaves f.Job as it is.
// Warnings and the lines of the error have the form FILE:LINE: cause.
func (f *File) Check() (warnings []string, err error) {
	notes, err := jobcheck.Admit(f.Job.Copy())
	var placedNotes, placedErrors problems
	for _, note := range notes {
		placedNotes.add(f.name, f.lines.find(note.Path), note.Message)
	}
	for _, problem := range jobProblems(err) {
		placedErrors.add(f.name, f.lines.find(problem.Path), problem.Message)
	}
	warnings = append(warnings, f.warnings...)
	for _, note := range placedNotes.Sorted() {
		warnings = append(warnings, note.Error())
	}
	return warnings, placedErrors.Err()
}

func jobProblems(err error) (list []*structs.JobProblem) {
	switch err := err.(type) { //nolint:errorlint // this is the unwrapping
	case nil:
	case *structs.JobProblem:
		list = append(list, err)
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			list = append(list, jobProblems(part)...)
		}
	default:
		list = append(list, &structs.JobProblem{Message: err.Error()})
	}
	return list
}
