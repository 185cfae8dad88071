# berth volume create examples/csi-plugin/volume.hcl

id        = "journal"
type      = "csi"
plugin_id = "dirs"
zones     = ["zone-a"]

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
