# Alert rules for Prometheus. Each server reports the whole cluster, hence max.
# One Prometheus that watches several clusters needs their label in each "by".
groups:
  - name: berth
    rules:
      - alert: BerthNoLeader
        expr: max(berth_raft_has_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No server leads, so nothing is placed or replaced. Tasks keep running.
          action: Bring a majority of the servers back.

      - alert: BerthServerMissing
        expr: sum(berth_raft_has_leader) < max(berth_raft_voters)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A server is down or cut off from the leader.
          action: See `berth server members`.

      - alert: BerthFrequentElections
        expr: max(delta(berth_raft_term[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: The servers keep holding elections.
          action: Check their disks and network, or raise raft_multiplier.

      - alert: BerthSlowCommits
        expr: histogram_quantile(0.99, sum by (le) (rate(berth_raft_commit_seconds_bucket[10m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Plans take more than a second to commit.
          action: Check the servers' disks and the network between them.

      - alert: BerthSchedulerBehind
        expr: min(berth_scheduler_queue_oldest_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A job has waited more than a minute for the scheduler's turn.
          action: Check the leader's CPU, and berth_scheduler_queue_depth.

      - alert: BerthReplicasWaiting
        expr: max by (reason) (berth_scheduler_replicas_waiting) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} replicas wait: {{ $labels.reason }}."
          action: Find the jobs with `berth eval list -status blocked`, then run `berth job explain`.

      - alert: BerthClaimsWaiting
        expr: max by (reason) (berth_ipam_claims_waiting) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} address claims wait: {{ $labels.reason }}."
          action: See `berth ipam claim list`.

      - alert: BerthPoolNearlyFull
        expr: >-
          max by (pool) (berth_ipam_pool_addresses{state="free"})
          / sum by (pool) (max by (pool, state) (berth_ipam_pool_addresses)) < 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Less than a tenth of pool {{ $labels.pool }} is free.
          action: Grow it with `berth ipam pool apply`, or purge the lost nodes that strand its addresses.

      - alert: BerthSlotsNearlyFull
        expr: >-
          max by (zone) (berth_nodes_attachment_slots{state="free"})
          / sum by (zone) (max by (zone, state) (berth_nodes_attachment_slots)) < 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Less than a tenth of the attachment slots in zone {{ $labels.zone }} is free.
          action: Add a node there.

      - alert: BerthNodesDown
        expr: max(berth_nodes{status="down"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes are down, and still hold their addresses and volumes."
          action: Bring them back or, once they are surely off, run `berth node purge`.

      - alert: BerthOverloaded
        expr: rate(berth_limit_refused_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps turning callers away at its limit on {{ $labels.limit }}."
          action: Find the caller that floods it, or see the limits block in docs/performance.md.

      - alert: BerthCloudThrottled
        expr: sum(rate(berth_cloud_throttled_total[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The cloud keeps turning requests away, so ENIs attach late.
          action: Look for other heavy callers in the account, or ask for a higher limit.

      - alert: BerthCertificateExpiring
        expr: berth_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within 14 days.
          action: Replace it and send the agent SIGHUP.
