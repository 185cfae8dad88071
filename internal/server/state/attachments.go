package state

var attachmentFeature = feature{}
