package config

import (
	"fmt"
	"net/url"
	"time"
)

// minRotation keeps the leader from doing nothing but make keys.
const minRotation = time.Minute

func parseIssuer(issuer string) (string, error) {
	u, err := url.Parse(issuer)
	if issuer != "" && (err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "") {
		return "", fmt.Errorf("%q is not a URL such as https://berth.example.com, without a query or a fragment", issuer)
	}
	return issuer, nil
}

func parseRotation(text string) (time.Duration, error) {
	age, err := time.ParseDuration(text)
	if err != nil || age < minRotation {
		return 0, fmt.Errorf("%q is not a duration of %v or more, such as 720h", text, minRotation)
	}
	return age, nil
}
