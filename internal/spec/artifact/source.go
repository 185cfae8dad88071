// Package artifact reads the source of a job's artifact block, in the syntax of
// go-getter. It does no I/O, so that a job can be checked wherever it is submitted.
package artifact

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Source is where an artifact comes from, and how it is packed.
type Source struct {
	// URL has none of the parameters that are meant for Berth.
	URL *url.URL
	Git bool
	// Subdir is the part of a repository or an archive to keep. It may be a pattern.
	Subdir string

	// For a download.
	Filename string
	Packing  Packing
	Checksum Checksum

	// For a repository.
	Ref    string
	Depth  int
	SSHKey string // in base64
}

const supported = "use an http, https or git source"

var (
	forcedGetter = regexp.MustCompile(`^([A-Za-z0-9]+)::(.+)$`)
	// scpLike is git@host:path.
	scpLike   = regexp.MustCompile(`^([\w.-]+)@([\w.-]+):/?([^?]+)(\?.*)?$`)
	gitForges = []string{"github.com/", "gitlab.com/", "bitbucket.org/"}
)

// Parse reads a source. Its options count as parameters of the URL.
func Parse(text string, options map[string]string) (*Source, error) {
	getter := ""
	if match := forcedGetter.FindStringSubmatch(text); match != nil {
		getter = match[1]
		text = match[2]
	}
	s := &Source{}
	text, s.Subdir = splitSubdir(text)
	text, getter = s.expandShorthand(text, getter)
	var err error
	s.URL, err = url.Parse(text)
	if err != nil {
		// The URL itself may hold a password.
		return nil, fmt.Errorf("the source is not a URL: %w", errors.Unwrap(err))
	}
	if err := s.chooseGetter(getter); err != nil {
		return nil, err
	}
	if s.Subdir != "" && !filepath.IsLocal(s.Subdir) {
		return nil, fmt.Errorf("the part after //, %q, leads out of the artifact", s.Subdir)
	}
	params := &parameters{url: s.URL, options: options}
	if s.Git {
		return s, s.readGitParameters(params)
	}
	return s, s.readDownloadParameters(params)
}

// String leaves out the credentials and the parameters, which may be secret.
func (s *Source) String() string { return Redact(s.URL) }

// Redact returns a URL without its credentials and parameters.
func Redact(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// splitSubdir takes URL//SUBDIR?PARAMS apart.
func splitSubdir(text string) (rest, subdir string) {
	location, params, hasParams := strings.Cut(text, "?")
	start := 0
	if i := strings.Index(location, "://"); i >= 0 {
		start = i + len("://")
	}
	if i := strings.Index(location[start:], "//"); i >= 0 {
		location, subdir = location[:start+i], strings.Trim(location[start+i:], "/")
	}
	if hasParams {
		location += "?" + params
	}
	return location, subdir
}

func (s *Source) expandShorthand(text, getter string) (string, string) {
	if match := scpLike.FindStringSubmatch(text); match != nil && (getter == "git" || match[1] == "git") {
		return "ssh://" + match[1] + "@" + match[2] + "/" + match[3] + match[4], "git"
	}
	if !slices.ContainsFunc(gitForges, func(forge string) bool { return strings.HasPrefix(text, forge) }) {
		return text, getter
	}
	location, params, _ := strings.Cut(text, "?")
	parts := strings.SplitN(location, "/", 4)
	if len(parts) == 4 {
		location = path.Join(parts[:3]...)
		s.Subdir = path.Join(parts[3], s.Subdir)
	}
	return "https://" + strings.TrimSuffix(location, ".git") + ".git?" + params, cmp.Or(getter, "git")
}

func (s *Source) chooseGetter(getter string) error {
	scheme := s.URL.Scheme
	if scheme == "" && getter == "" {
		switch {
		case strings.Contains(s.URL.Path, "amazonaws.com/"):
			getter = "s3"
		case strings.Contains(s.URL.Path, "googleapis.com/"):
			getter = "gcs"
		default:
			return errors.New("the source names no scheme, and files of the node cannot be artifacts: " + supported)
		}
	}
	schemes := []string{"http", "https"}
	getter = cmp.Or(getter, scheme)
	switch getter {
	case "http", "https":
	case "git":
		s.Git = true
		schemes = append(schemes, "ssh", "git")
	case "s3", "gcs", "gs":
		const remedy = "use the object's https URL, signed if need be, or fetch it in a prestart task"
		return fmt.Errorf("artifacts from %s are not supported: %s", getter, remedy)
	default:
		return fmt.Errorf("artifacts from %s are not supported: %s", getter, supported)
	}
	if !slices.Contains(schemes, scheme) || s.URL.Hostname() == "" || strings.HasPrefix(s.URL.Host, "-") {
		return fmt.Errorf("a source for %s must be a URL with a host, and one of the schemes %s", getter, strings.Join(schemes, ", "))
	}
	return nil
}

func (s *Source) readGitParameters(params *parameters) (err error) {
	s.Ref, s.SSHKey = params.take("ref"), params.take("sshkey")
	if strings.HasPrefix(s.Ref, "-") {
		return fmt.Errorf("ref must be a branch, a tag or a commit, not %q", s.Ref)
	}
	depth := cmp.Or(params.take("depth"), "0")
	s.Depth, err = strconv.Atoi(depth)
	if err != nil || s.Depth < 0 {
		return fmt.Errorf("depth must be a number of commits, not %q", depth)
	}
	if params.take("checksum") != "" {
		return errors.New("a repository cannot have a checksum: name a commit in ref")
	}
	s.URL.RawQuery, s.URL.ForceQuery = "", false
	return nil
}

func (s *Source) readDownloadParameters(params *parameters) (err error) {
	name := path.Base(s.URL.Path)
	s.Packing, name, err = choosePacking(name, params.take("archive"))
	if err != nil {
		return err
	}
	s.Checksum, err = parseChecksum(params.take("checksum"))
	if err != nil {
		return err
	}
	given := params.take("filename")
	if given != "" && !filepath.IsLocal(given) {
		return fmt.Errorf("filename %q leads out of the destination", given)
	}
	s.Filename = given
	if given == "" && filepath.IsLocal(name) && name != "." {
		s.Filename = name
	}
	if s.Subdir != "" && s.Packing.Archive == "" {
		return errors.New("the source has a part after //, but is not an archive: remove a slash, or set the archive option")
	}
	params.passOnTheRest()
	return nil
}

// parameters edits a URL's query without encoding it afresh, which could break a signature.
type parameters struct {
	url     *url.URL
	options map[string]string
	taken   []string
}

func (p *parameters) take(name string) string {
	value := cmp.Or(p.options[name], p.url.Query().Get(name))
	p.remove(func(found string) bool { return found == name })
	p.taken = append(p.taken, name)
	return value
}

// remove drops parameters by their decoded names.
func (p *parameters) remove(unwanted func(name string) bool) {
	pairs := slices.DeleteFunc(strings.Split(p.url.RawQuery, "&"), func(pair string) bool {
		encoded, _, _ := strings.Cut(pair, "=")
		name, err := url.QueryUnescape(encoded)
		return err == nil && unwanted(name)
	})
	p.url.RawQuery = strings.Join(pairs, "&")
}

func (p *parameters) passOnTheRest() {
	rest, inURL := url.Values{}, p.url.Query()
	for name, value := range p.options {
		if !slices.Contains(p.taken, name) {
			rest.Set(name, cmp.Or(value, inURL.Get(name)))
		}
	}
	p.remove(rest.Has)
	p.url.RawQuery = strings.Trim(p.url.RawQuery+"&"+rest.Encode(), "&")
}
