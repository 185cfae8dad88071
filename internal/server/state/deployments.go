package state

var deploymentFeature = feature{}
