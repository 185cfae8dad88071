# As many kinds of block as one job that Berth runs can have.
job "odd" {
  meta { team = "a" }
  constraint {
    attribute = "${attr.nomad.version}"
    operator  = "version"
    value     = ">= 1.0"
  }
  affinity {
    attribute = "${node.unique.name}"
    value     = "sim-00000"
    weight    = 50
  }
  spread {
    attribute = "${node.datacenter}"
    target "dc1" { percent = 50 }
  }
  update {
    max_parallel = 1
    canary       = 1
  }
  group "app" {
    count = 2
    migrate { max_parallel = 1 }
    restart { attempts = 1 }
    reschedule { delay = "10s" }
    disconnect { lost_after = "1h" }
    ephemeral_disk { size = 200 }
    scaling { max = 4 }
    network {
      mode = "cni/small"
      cni { args = { team = "a" } }
      dns { servers = ["192.0.2.53"] }
      port "http" { to = 80 }
      port "admin" { static = 8080 }
    }
    service {
      name     = "app"
      provider = "nomad"
      port     = "http"
      tags     = ["a"]
      check {
        type     = "http"
        path     = "/"
        interval = "10s"
        timeout  = "2s"
        check_restart { limit = 3 }
      }
    }
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
      env { A = "b" }
      logs { max_files = 2 }
      resources {
        cpu        = 100
        memory     = 64
        memory_max = 128
      }
      template {
        data        = "{{ env \"A\" }}"
        destination = "local/a"
      }
      artifact { source = "https://example.invalid/a.tar.gz" }
      identity {
        name = "other"
        aud  = ["a"]
        ttl  = "1h"
      }
      action "list" { command = "/bin/ls" }
    }
    task "before" {
      driver = "docker"
      config { image = "busybox" }
      lifecycle { hook = "prestart" }
    }
  }
}
