# Runs the example CSI plugin on every node. From the checkout, after `make build`:
#   berth job run examples/csi-plugin/plugin.nomad.hcl

variable "root" {
  description = "Holds the volumes. Nodes that are to share volumes must share it."
  default     = "/var/tmp/berth-volumes"
}

job "dirs" {
  type = "system"

  group "plugin" {
    task "plugin" {
      driver = "raw_exec"

      config {
        command = abspath(".build/csi-plugin")
        args    = ["-root", var.root, "-node", "${node.unique.name}", "-zone", "zone-a", "-limit", "2"]
      }

      csi_plugin {
        id   = "dirs"
        type = "monolith"
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
