# Two containers that share their group's network: a web server, and a client
# that fetches its page over loopback. The node needs Docker, and
# plugin "docker" {} in its configuration. It pulls the image.
#
#   berth job run examples/container.nomad.hcl
#   berth alloc logs -job container client

variable "image" {
  description = "Any image that has busybox's sh, httpd and wget"
  type        = string
  default     = "busybox:1.37"
}

job "container" {
  group "web" {
    network {
      mode = "bridge"
      port "http" { to = 8080 }
    }

    task "server" {
      driver = "docker"

      config {
        image   = var.image
        command = "sh"
        args    = ["-c", "echo Hello from ${NOMAD_ALLOC_NAME} >/local/index.html; exec httpd -f -p 8080 -h /local"]
      }

      # httpd ignores SIGTERM when it is a container's first process.
      kill_signal = "SIGKILL"

      resources {
        cpu    = 50
        memory = 32
      }
    }

    task "client" {
      driver = "docker"

      config {
        image   = var.image
        command = "sh"
        args    = ["-c", "trap exit TERM; while :; do sleep 2 & wait; wget -qO- http://127.0.0.1:8080; done"]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
