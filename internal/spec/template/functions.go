package template

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"text/template"
)

func (r *rendering) functions() template.FuncMap {
	functions := template.FuncMap{
		"env": r.env, "envOrDefault": r.envOrDefault, "mustEnv": r.mustEnv, "file": r.file,
		"nomadVar": r.nomadVar, "nomadVarExists": r.nomadVarExists, "nomadVarList": r.nomadVarList, "nomadVarListSafe": r.nomadVarListSafe,
		"nomadService": r.nomadService, "nomadServices": r.services, "service": r.service, "services": r.services,
		"byTag": byTag, "byMeta": byMeta,
		"executeTemplate": r.executeTemplate,
		"scratch":         func() scratch { return r.scratch },
		// Sprig's own would read the agent's environment.
		"sprig_env":       r.env,
		"sprig_expandenv": func(text string) string { return os.Expand(text, r.env) },
	}
	for _, more := range []template.FuncMap{textFunctions, formatFunctions, collectionFunctions, mathFunctions, sprigFunctions()} {
		maps.Copy(functions, more)
	}
	return functions
}

func deny(functions template.FuncMap, patterns []string) {
	for _, pattern := range patterns {
		for name := range functions {
			if denied, _ := path.Match(pattern, name); denied { // The agent's configuration has no bad pattern.
				functions[name] = func(...any) (string, error) {
					return "", errors.New("this node denies the function, by function_denylist in the client's template block")
				}
			}
		}
	}
}

func (r *rendering) lookupEnv(name string) (string, bool) {
	value, set := r.source.Env(name)
	r.note([]byte(value))
	return value, set
}

func (r *rendering) env(name string) string { return r.envOrDefault(name, "") }

func (r *rendering) envOrDefault(name, fallback string) string {
	if value, set := r.lookupEnv(name); set {
		return value
	}
	return fallback
}

func (r *rendering) mustEnv(name string) (string, error) {
	if value := r.env(name); value != "" {
		return value, nil
	}
	return "", fmt.Errorf("the environment variable %s is empty", name)
}

func (r *rendering) file(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	content, err := r.source.File(path)
	if errors.Is(err, fs.ErrNotExist) {
		r.waitFor("file %q", path)
		return "", nil
	}
	r.note(content)
	return string(content), err
}

func (r *rendering) executeTemplate(name string, data ...any) (string, error) {
	if len(data) > 1 {
		return "", errors.New("it takes a name and at most one value")
	}
	content, err := r.execute(name, append(data, nil)[0])
	return string(content), err
}

// outcome is what came of a query.
type outcome uint8

const (
	found outcome = iota
	notFound
	unknown // the template has been made to wait
)

// get decodes an answer into out. what names it for the operator.
func get[T any](r *rendering, what string, query Query, out *T) outcome {
	answer, err := r.source.Get(query)
	r.note(answer)
	if answer != nil {
		err = cmp.Or(err, json.Unmarshal(answer, out))
	}
	switch {
	case err != nil:
		r.waitFor("%s (%v)", what, err)
		return unknown
	case answer == nil:
		return notFound
	}
	return found
}
