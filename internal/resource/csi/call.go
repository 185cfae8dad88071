// Package csi is what servers and nodes agree on about storage plugins. Only
// nodes speak gRPC: the leader has a node make its calls to a plugin's controller.
package csi

import (
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// CallPath is the node's route that takes a Call and gives an Answer. It lies
// outside /v1, so no request to the API is ever relayed to it.
const CallPath = "/internal/csi"

// CallTimeout bounds a call to a plugin, with any wait for the one before it.
const CallTimeout = 2 * time.Minute

// Op says what a Call asks for.
type Op string

// All but the last go to the plugin's controller.
const (
	Create    Op = "create"
	Validate  Op = "validate"
	Delete    Op = "delete"
	Publish   Op = "publish"
	Unpublish Op = "unpublish"
	// List asks for a page of the plugin's volumes. Of the Volume it needs only the PluginID.
	List Op = "list"
	// Locate asks which nodes a volume is attached to.
	Locate Op = "locate"
	// RefreshLimit has the node read its plugin's attach limit again.
	RefreshLimit Op = "refresh-limit"
)

// Call is the leader's request to a node.
type Call struct {
	Op     Op
	Volume *structs.CSIVolume
	// Fence, if set, orders the calls about a volume: a node refuses one that a later one has overtaken.
	Fence uint64
	// PluginNode is the plugin's name for the node to publish to or unpublish from.
	PluginNode string
	Use        Use
	Page       Page // of List
}

// Page selects a part of a list. Its zero value is the start, at the plugin's own size.
type Page struct {
	Token string
	Size  int32
}

// Listing is one page of a plugin's volumes, in the API's shape.
type Listing struct {
	Volumes   []ListedVolume
	NextToken string
}

// ListedVolume is a volume that a plugin has, registered or not.
type ListedVolume struct {
	ExternalID               string
	CapacityBytes            int64
	PublishedExternalNodeIDs []string
	IsAbnormal               bool
	Status                   string
}

// Answer is a node's answer, once the call to its plugin has ended.
type Answer struct {
	Error *Error

	// Create fills in these.
	ExternalID string
	Capacity   int64
	Context    map[string]string
	Topologies []map[string]string

	PublishContext map[string]string // of Publish
	PluginNodes    []string          // of Locate
	Listing        Listing           // of List
}

// The capabilities that Berth acts on, by their names in the specification.
// A service lists its own together with those of its plugin.
const (
	HasController      = "CONTROLLER_SERVICE"
	HasTopology        = "VOLUME_ACCESSIBILITY_CONSTRAINTS"
	CanCreate          = "CREATE_DELETE_VOLUME"
	CanPublish         = "PUBLISH_UNPUBLISH_VOLUME"
	CanPublishReadOnly = "PUBLISH_READONLY"
	CanList            = "LIST_VOLUMES"
	CanGet             = "GET_VOLUME"
	CanNameNodes       = "LIST_VOLUMES_PUBLISHED_NODES"
	CanStage           = "STAGE_UNSTAGE_VOLUME"
	CanCountWriters    = "SINGLE_NODE_MULTI_WRITER"
)

// The types of a plugin, which say what services it runs.
const (
	TypeNode       = "node"
	TypeController = "controller"
	TypeMonolith   = "monolith"
)
