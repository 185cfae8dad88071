package fingerprint

func sources(Config, func(string) bool) []*source { return nil }
