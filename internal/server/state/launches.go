package state

var launchFeature = feature{}
