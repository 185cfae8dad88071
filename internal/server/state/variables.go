package state

var variableFeature = feature{}
