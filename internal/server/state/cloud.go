package state

var cloudFeature = feature{}
