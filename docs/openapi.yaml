openapi: 3.0.3
info:
  title: Berth's own routes
  version: v1
  description: The routes that Nomad does not have. api.md lists the others, and the rules that all of them share.
  license: { name: Apache-2.0 }
servers:
  - url: http://127.0.0.1:4646
security:
  - token: []
  - {}

paths:
  /v1/job/{id}/explain:
    parameters:
      - { name: id, in: path, required: true, schema: { type: string } }
      - $ref: "#/components/parameters/namespace"
      - { name: room, in: query, schema: { type: boolean }, description: Count how many more replicas would fit. }
      - { name: node, in: query, schema: { type: string }, description: "The full ID of a node to judge. Needs node:read." }
    get:
      operationId: explainJob
      summary: Say why a stored job's replicas wait
      description: Needs read-job.
      responses:
        "200": { $ref: "#/components/responses/JobExplanation" }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: explainProposedJob
      summary: Say why a job's replicas would wait, without submitting it
      description: Needs submit-job or plan-job.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [Job]
              properties:
                Job: { type: object, description: A job in Nomad's JSON form. }
      responses:
        "200": { $ref: "#/components/responses/JobExplanation" }
        default: { $ref: "#/components/responses/Error" }

  /v1/node/{id}/manage:
    parameters:
      - { name: id, in: path, required: true, schema: { type: string } }
    put:
      operationId: manageNode
      summary: Set whether a node gives out ENIs
      description: Needs node:write.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/NodeManageRequest" } } }
      responses:
        "200":
          description: The change is committed.
          content: { application/json: { schema: { $ref: "#/components/schemas/NodeUpdateResponse" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/ipam/pools:
    get:
      operationId: listIPPools
      summary: List address pools
      description: Needs node:read.
      parameters:
        - $ref: "#/components/parameters/prefix"
        - $ref: "#/components/parameters/filter"
        - $ref: "#/components/parameters/per_page"
        - $ref: "#/components/parameters/next_token"
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The pools, by name.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/IPPool" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/ipam/pool/{id}:
    parameters:
      - { name: id, in: path, required: true, schema: { type: string }, description: The pool's name. }
    get:
      operationId: readIPPool
      summary: Read an address pool
      description: Needs node:read.
      parameters:
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The pool, with its usage.
          content: { application/json: { schema: { $ref: "#/components/schemas/IPPool" } } }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: putIPPool
      summary: Create or replace an address pool
      description: Needs operator:write.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/IPPool" } } }
      responses:
        "200": { $ref: "#/components/responses/Written" }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: deleteIPPool
      summary: Delete an address pool that is not in use
      description: Needs operator:write.
      responses:
        "200": { $ref: "#/components/responses/Written" }
        default: { $ref: "#/components/responses/Error" }

  /v1/ipam/claims:
    get:
      operationId: listClaims
      summary: List the replicas' claims on addresses, met or not
      description: Needs read-job.
      parameters:
        - { name: job, in: query, schema: { type: string } }
        - { name: pool, in: query, schema: { type: string } }
        - { name: waiting, in: query, schema: { type: boolean }, description: Only the claims that are not ready. }
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/filter"
        - $ref: "#/components/parameters/per_page"
        - $ref: "#/components/parameters/next_token"
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The claims, by job, group and address.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/AddressClaim" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/network/policies:
    get:
      operationId: listNetworkPolicies
      summary: List network policies
      description: Needs read-job or write-network-policy.
      parameters:
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/prefix"
        - $ref: "#/components/parameters/filter"
        - $ref: "#/components/parameters/per_page"
        - $ref: "#/components/parameters/next_token"
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The policies, by namespace and name.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/NetworkPolicy" } } } }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: applyNetworkPolicies
      summary: Create or replace some network policies, all or none
      description: Needs write-network-policy in each policy's namespace.
      parameters:
        - $ref: "#/components/parameters/namespace"
      requestBody:
        required: true
        content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/NetworkPolicy" } } } }
      responses:
        "200":
          description: The status of each policy, in the order of the request.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/NetworkPolicyStatus" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/network/policy/{id}:
    parameters:
      - { name: id, in: path, required: true, schema: { type: string }, description: The policy's name. }
    get:
      operationId: readNetworkPolicy
      summary: Read a network policy
      description: Needs read-job or write-network-policy.
      parameters:
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The policy.
          content: { application/json: { schema: { $ref: "#/components/schemas/NetworkPolicy" } } }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: putNetworkPolicy
      summary: Create or replace a network policy
      description: Needs write-network-policy in the policy's namespace.
      parameters:
        - $ref: "#/components/parameters/namespace"
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/NetworkPolicy" } } }
      responses:
        "200": { $ref: "#/components/responses/Written" }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: deleteNetworkPolicy
      summary: Delete a network policy
      description: Needs write-network-policy in the policy's namespace.
      parameters:
        - $ref: "#/components/parameters/namespace"
      responses:
        "200": { $ref: "#/components/responses/Written" }
        default: { $ref: "#/components/responses/Error" }

  /v1/network/policy/{id}/status:
    parameters:
      - { name: id, in: path, required: true, schema: { type: string }, description: The policy's name. }
    get:
      operationId: readNetworkPolicyStatus
      summary: Say whom a network policy covers, and where it falls short
      description: Needs read-job or write-network-policy. It tells of jobs only where the token has read-job.
      parameters:
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The status.
          content: { application/json: { schema: { $ref: "#/components/schemas/NetworkPolicyStatus" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/network/job/{id}:
    parameters:
      - { name: id, in: path, required: true, schema: { type: string }, description: The job's ID. }
    get:
      operationId: readJobNetwork
      summary: Say which network policies cover a job, and where they or Connect fall short
      description: Needs read-job.
      parameters:
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The policies and the warnings.
          content: { application/json: { schema: { $ref: "#/components/schemas/JobNetwork" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/network/check:
    get:
      operationId: checkNetwork
      summary: Say whether one job may call a port of another, and by which rule
      description: Needs read-job in the namespaces of both jobs.
      parameters:
        - { name: from, in: query, required: true, schema: { type: string }, description: The caller's ID. }
        - { name: to, in: query, required: true, schema: { type: string }, description: The callee's ID. }
        - { name: port, in: query, required: true, schema: { type: string }, description: The number or label of the callee's own port. }
        - { name: from_namespace, in: query, schema: { type: string }, description: The caller's if it is not namespace. }
        - { name: to_namespace, in: query, schema: { type: string }, description: The callee's if it is not namespace. }
        - { name: from_group, in: query, schema: { type: string }, description: Only this group of the caller. }
        - { name: to_group, in: query, schema: { type: string }, description: Only this group of the callee. }
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: The verdicts. A call that is denied is no error.
          content: { application/json: { schema: { $ref: "#/components/schemas/NetworkCheck" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/virtual-address/{id}:
    get:
      operationId: readVirtualAddress
      summary: Read a service's virtual addresses
      description: Needs read-job.
      parameters:
        - { name: id, in: path, required: true, schema: { type: string }, description: The service's name. }
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: A job declares the service, or it has an instance.
          content: { application/json: { schema: { $ref: "#/components/schemas/VirtualAddress" } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/capacity:
    get:
      operationId: readCapacity
      summary: Sum up what is reserved, by zone and by node
      description: Needs node:read.
      parameters:
        - { name: zone, in: query, schema: { type: string }, description: Only this zone's nodes. }
        - { name: search, in: query, schema: { type: string }, description: "Part of a node's name, or the start of its ID." }
        - { name: sort, in: query, schema: { type: string, enum: [name, fullest], default: name } }
        - { name: offset, in: query, schema: { type: integer }, description: How many nodes to pass over. }
        - { name: per_page, in: query, schema: { type: integer, default: 50 } }
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/stale"
      responses:
        "200":
          description: All zones, and one page of nodes.
          content: { application/json: { schema: { $ref: "#/components/schemas/ClusterCapacity" } } }
        default: { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    token: { type: apiKey, in: header, name: X-Nomad-Token }

  parameters:
    namespace: { name: namespace, in: query, schema: { type: string, default: default } }
    prefix: { name: prefix, in: query, schema: { type: string } }
    filter: { name: filter, in: query, schema: { type: string }, description: An expression that each entry must meet. }
    per_page: { name: per_page, in: query, schema: { type: integer } }
    next_token: { name: next_token, in: query, schema: { type: string }, description: The last page's X-Nomad-NextToken. }
    index: { name: index, in: query, schema: { type: integer }, description: Wait until X-Nomad-Index is above this. }
    wait: { name: wait, in: query, schema: { type: string }, description: "The longest wait, such as 30s." }
    stale: { name: stale, in: query, schema: { type: boolean }, description: Let any server answer. }

  responses:
    Error:
      description: The cause, and what to do.
      content: { text/plain: { schema: { type: string } } }
    Written:
      description: The change is committed.
      headers:
        X-Nomad-Index: { schema: { type: integer } }
    JobExplanation:
      description: What the scheduler would do now.
      content: { application/json: { schema: { $ref: "#/components/schemas/JobExplanation" } } }

  schemas:
    VirtualAddress:
      type: object
      properties:
        Namespace: { type: string }
        ServiceName: { type: string }
        Addresses: { type: array, items: { type: string } }
        Problem: { type: string, description: Why there are none. }
    JobExplanation:
      type: object
      properties:
        JobID: { type: string }
        Namespace: { type: string }
        Groups: { type: array, items: { $ref: "#/components/schemas/GroupExplanation" } }
    GroupExplanation:
      type: object
      properties:
        Name: { type: string }
        Wanted: { type: integer }
        Waiting: { type: integer }
        Reasons: { type: array, items: { $ref: "#/components/schemas/RuledOut" }, description: In the order of the checks. }
        Holds: { type: array, items: { $ref: "#/components/schemas/Hold" } }
        Room: { $ref: "#/components/schemas/Room" }
        Node: { $ref: "#/components/schemas/NodeFit" }
    NetworkPolicy:
      type: object
      description: Leave out what is not set. An empty name or list is refused.
      properties:
        Namespace: { type: string }
        Name: { type: string }
        Description: { type: string }
        Job: { type: string }
        Group: { type: string }
        Ingress: { type: array, items: { $ref: "#/components/schemas/NetworkRule" } }
        Egress: { type: array, items: { $ref: "#/components/schemas/NetworkRule" } }
        CreateIndex: { type: integer }
        ModifyIndex: { type: integer }
    NetworkRule:
      type: object
      description: With only Ports it names everybody, and with nothing nobody.
      properties:
        Namespace: { type: string, description: A star stands for all. }
        Job: { type: string }
        Group: { type: string }
        CIDRs: { type: array, items: { type: string } }
        Ports: { type: array, items: { type: integer } }
    NetworkPolicyStatus:
      type: object
      properties:
        Policy: { $ref: "#/components/schemas/NetworkPolicy" }
        Groups: { type: array, items: { $ref: "#/components/schemas/CoveredGroup" } }
        Unenforced: { type: array, items: { $ref: "#/components/schemas/UnenforcedAlloc" } }
        Warnings: { type: array, items: { type: string } }
    CoveredGroup:
      type: object
      properties:
        JobID: { type: string }
        TaskGroup: { type: string }
        Mode: { type: string }
    UnenforcedAlloc:
      type: object
      description: A covered allocation on a node that cannot enforce policies.
      properties:
        ID: { type: string }
        JobID: { type: string }
        TaskGroup: { type: string }
        NodeID: { type: string }
        NodeName: { type: string }
        Reason: { type: string }
    JobNetwork:
      type: object
      properties:
        Policies: { type: array, items: { type: string } }
        Warnings: { type: array, items: { type: string } }
    NetworkCheck:
      type: object
      properties:
        Allowed: { type: boolean, description: Whether all of the calls are. }
        Calls: { type: array, items: { $ref: "#/components/schemas/NetworkCall" } }
        Warnings: { type: array, items: { type: string } }
    NetworkCall:
      type: object
      properties:
        From: { $ref: "#/components/schemas/NetworkEnd" }
        To: { $ref: "#/components/schemas/NetworkEnd" }
        Port: { type: integer }
        Allowed: { type: boolean }
        Egress: { $ref: "#/components/schemas/NetworkDecision" }
        Ingress: { $ref: "#/components/schemas/NetworkDecision" }
    NetworkEnd:
      type: object
      properties:
        Namespace: { type: string }
        JobID: { type: string }
        TaskGroup: { type: string }
        Mode: { type: string }
        Address: { type: string, description: The node's address by which a group in host mode was judged. }
    NetworkDecision:
      type: object
      properties:
        Allowed: { type: boolean }
        Policy: { type: string, description: Set if a rule allows the call. }
        Rule: { type: integer, description: It counts from 1. }
        Reason: { type: string }
    Hold:
      type: object
      description: Replicas that wait for something other than a node.
      properties:
        Cause: { type: string, description: "A stable name, such as AwaitingPromotion." }
        Replicas: { type: integer }
        Message: { type: string }
    RuledOut:
      type: object
      properties:
        Reason: { type: string, description: "A stable name, such as PoolExhausted." }
        Subject: { type: string, description: "What the check was about, such as a network mode." }
        Nodes: { type: integer }
        Message: { type: string }
        Remedy: { type: string }
    Room:
      type: object
      description: Given with room=true, unless the group waits or runs on every node.
      properties:
        More: { type: integer }
        AtLeast: { type: boolean, description: The count was given up at More. }
        Limits: { type: array, items: { $ref: "#/components/schemas/RuledOut" }, description: Why the next replica would wait. }
    NodeFit:
      type: object
      description: Given with node=ID. Without an Obstacle, nothing keeps the next replica off the node.
      properties:
        Replicas: { type: integer, description: Those that the node has or would get. }
        Obstacle: { $ref: "#/components/schemas/RuledOut" }

    NodeManageRequest:
      type: object
      required: [Managed]
      properties:
        NodeID: { type: string, description: "If set, the same as in the path." }
        Managed: { type: boolean }
    NodeUpdateResponse:
      type: object
      properties:
        NodeModifyIndex: { type: integer }
        Index: { type: integer }

    IPPool:
      type: object
      properties:
        Name: { type: string }
        Network: { type: string, description: "The mode that it serves, such as cni/backend." }
        Addresses: { type: array, items: { type: string }, description: "Addresses, ranges and CIDRs." }
        Exclude: { type: array, nullable: true, items: { type: string } }
        Prefix: { type: integer }
        Gateway: { type: string }
        Zone: { type: string }
        ReuseDelay: { type: integer, format: int64, description: "Nanoseconds. A write also takes text, such as 30s." }
        Subnet: { type: string, readOnly: true }
        VPC: { type: string, readOnly: true }
        Problem: { type: string, readOnly: true }
        Total: { type: integer, format: int64, readOnly: true }
        Used: { type: integer, format: int64, readOnly: true }
        Cooling: { type: integer, format: int64, readOnly: true }
        Stranded: { type: integer, format: int64, readOnly: true }
        Free: { type: integer, format: int64, readOnly: true }
        CreateIndex: { type: integer, readOnly: true }
        ModifyIndex: { type: integer, readOnly: true }
    AddressClaim:
      type: object
      properties:
        Namespace: { type: string }
        JobID: { type: string }
        TaskGroup: { type: string }
        AllocID: { type: string }
        NodeID: { type: string }
        Network: { type: string }
        Pool: { type: string }
        Address: { type: string }
        State: { type: string }
        Ready: { $ref: "#/components/schemas/Condition" }
    Condition:
      type: object
      properties:
        Status: { type: boolean }
        Reason: { type: string }
        Message: { type: string }

    ClusterCapacity:
      type: object
      properties:
        Zones: { type: array, items: { $ref: "#/components/schemas/ZoneCapacity" } }
        Scarcest: { type: array, items: { $ref: "#/components/schemas/Capacity" }, description: The fullest first. }
        Nodes: { type: array, items: { $ref: "#/components/schemas/NodeCapacity" } }
        Matching: { type: integer, description: The nodes on all pages. }
    ZoneCapacity:
      type: object
      properties:
        Name: { type: string }
        Nodes: { type: integer }
        Schedulable: { type: integer }
        Down: { type: integer }
        Resources: { type: array, items: { $ref: "#/components/schemas/Capacity" }, description: Of the schedulable nodes. }
    NodeCapacity:
      type: object
      properties:
        ID: { type: string }
        Name: { type: string }
        Zone: { type: string }
        Status: { type: string }
        SchedulingEligibility: { type: string }
        Drain: { type: boolean }
        NetworkProblems: { type: integer }
        Resources: { type: array, items: { $ref: "#/components/schemas/Capacity" } }
    Capacity:
      type: object
      properties:
        Resource: { type: string, enum: [cpu, memory, disk, cores, addresses, enis, slots, bandwidth], description: "cpu is in MHz, memory and disk in MiB, bandwidth in Mbit/s." }
        Of: { type: string, description: "The network of addresses, the plugin of slots, or the direction of bandwidth." }
        Pool: { type: string }
        Range: { type: string, description: The addresses of the CNI files on a shared link. }
        Zone: { type: string }
        Used: { type: integer, format: int64 }
        Limit: { type: integer, format: int64 }
        FullNodes: { type: integer }
