# A job is what you submit. Try it with "berth job plan" and "berth job run".
job "example" {
  # A service is kept running. The other types are batch, system and sysbatch.
  type = "service"

  # A group's tasks run together on one node. Each replica is an allocation.
  group "app" {
    count = 1

    network {
      # "bridge" and "cni/NAME" give each replica an address of its own.
      # "berth node status -self" lists the networks that a node offers.
      mode = "host"

      # Berth picks a free port, unless you ask for one with static = 8080.
      port "http" {}
    }

    task "hello" {
      # exec runs a program of the node's in isolation, and needs an agent that is root.
      # "raw_exec" takes the same config, and is what "agent -dev" has without root.
      driver = "exec"

      # Read what it prints with "berth alloc logs -job example".
      config {
        command = "/bin/sh"
        args    = ["-c", "echo \"$NOMAD_ALLOC_NAME has $NOMAD_ADDR_http\"; exec sleep 2147483647"]
      }

      # MHz and MiB, reserved on the node.
      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
