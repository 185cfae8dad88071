# A job that waits for the network "backend", and says so:
#
#   berth job run examples/waiting.nomad.hcl
#   berth job explain waiting
#
# It starts by itself once examples/backend.conflist is in a node's
# cni_config_dir. That network has five addresses, so one replica goes on
# waiting, with another reason.

job "waiting" {
  group "worker" {
    count = 6

    network {
      mode = "cni/backend"
    }

    task "sleep" {
      driver = "raw_exec"

      config {
        command = "sleep"
        args    = ["86400"]
      }

      resources {
        cpu    = 20
        memory = 16
      }
    }
  }
}
