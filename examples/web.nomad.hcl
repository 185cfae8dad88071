# A web server with an address of its own on a CNI network. From the root of
# the checkout:
#
#   berth job run examples/web.nomad.hcl
#   berth alloc logs -job web             # prints the address

variable "network" {
  description = "bridge, cni/NAME, or host for an agent without root"
  type        = string
  default     = "bridge"
}

locals {
  # `make build` compiles the server. Failing that, the task does.
  built  = abspath(".build/hello")
  server = fileexists(local.built) ? [local.built] : ["go", "run", abspath("examples/hello/main.go")]
}

job "web" {
  update {
    min_healthy_time = "1s"
  }

  group "web" {
    network {
      mode = var.network
      port "http" {}
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = local.server[0]
        args    = slice(local.server, 1, length(local.server))
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
