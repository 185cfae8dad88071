package httpapi

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/errkind"
)

// checkSite keeps the web pages of other sites from using a browser to reach
// the agent. Such a page either shows in Origin and Sec-Fetch-Site, or has
// pointed its own name at the loopback address, which shows in Host.
func checkSite(r *http.Request, loopbackOnly bool) error {
	if loopbackOnly && !isLocalHost(r.Host) {
		return errkind.New(errkind.Forbidden,
			"this agent listens on loopback and does not answer to the host name %q: use localhost or an IP address", r.Host)
	}
	if origin := r.Header.Get("Origin"); origin != "" {
		if site, err := url.Parse(origin); err != nil || !strings.EqualFold(site.Host, r.Host) {
			return errkind.New(errkind.Forbidden, "requests from the web pages of %q are refused", origin)
		}
	}
	site := r.Header.Get("Sec-Fetch-Site")
	followsLink := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	if (site == "cross-site" || site == "same-site") && !followsLink {
		return errkind.New(errkind.Forbidden, "requests from the web pages of other sites are refused")
	}
	return nil
}

// isLocalHost reports whether a Host header is one that DNS has no say in.
func isLocalHost(host string) bool {
	name := strings.ToLower(strings.TrimSuffix((&url.URL{Host: host}).Hostname(), "."))
	if name == "" || name == "localhost" || strings.HasSuffix(name, ".localhost") {
		return true
	}
	_, err := netip.ParseAddr(name)
	return err == nil
}
