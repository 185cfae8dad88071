# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: two servers report the same pools, and only one pool is nearly full
    interval: 1m
    input_series:
      - { series: 'berth_ipam_pool_addresses{instance="a", pool="tight", state="free"}', values: 5x20 }
      - { series: 'berth_ipam_pool_addresses{instance="a", pool="tight", state="used"}', values: 95x20 }
      - { series: 'berth_ipam_pool_addresses{instance="a", pool="roomy", state="free"}', values: 15x20 }
      - { series: 'berth_ipam_pool_addresses{instance="a", pool="roomy", state="used"}', values: 85x20 }
      - { series: 'berth_ipam_pool_addresses{instance="b", pool="roomy", state="free"}', values: 15x20 }
      - { series: 'berth_ipam_pool_addresses{instance="b", pool="roomy", state="used"}', values: 85x20 }
    alert_rule_test:
      - alertname: BerthPoolNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, pool: tight }
            exp_annotations:
              summary: Less than a tenth of pool tight is free.
              action: Grow it with `berth ipam pool apply`, or purge the lost nodes that strand its addresses.

  - name: one of three servers is gone
    interval: 1m
    input_series:
      - { series: 'berth_raft_has_leader{instance="a"}', values: 1x10 }
      - { series: 'berth_raft_has_leader{instance="b"}', values: 1x10 }
      - { series: 'berth_raft_voters{instance="a"}', values: 3x10 }
    alert_rule_test:
      - { alertname: BerthNoLeader, eval_time: 6m }
      - alertname: BerthServerMissing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A server is down or cut off from the leader.
              action: See `berth server members`.

  - name: writes are refused for good, and lists only in one burst
    interval: 1m
    input_series:
      - { series: 'berth_limit_refused_total{instance="a", limit="writes"}', values: 0+5x15 }
      - { series: 'berth_limit_refused_total{instance="a", limit="costly_reads"}', values: 0 900x14 }
    alert_rule_test:
      - alertname: BerthOverloaded
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, limit: writes }
            exp_annotations:
              summary: a keeps turning callers away at its limit on writes.
              action: Find the caller that floods it, or see the limits block in docs/performance.md.
