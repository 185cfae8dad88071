package api

// IntroductionRequest is the body of POST /v1/acl/identity/client-introduction-token.
type IntroductionRequest struct {
	TTL      TTL
	NodeName string
	NodePool string
}

// IntroductionResponse holds a token that lets a new node join.
type IntroductionResponse struct{ JWT string }
