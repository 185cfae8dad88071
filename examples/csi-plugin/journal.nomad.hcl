# Each allocation adds a line to a file on the volume, and prints the whole file.

job "journal" {
  group "journal" {
    volume "data" {
      type            = "csi"
      source          = "journal"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    task "write" {
      driver = "exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo $(date) $NOMAD_ALLOC_ID >>/data/journal; cat /data/journal; exec sleep 86400"]
      }

      volume_mount {
        volume      = "data"
        destination = "/data"
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
