# For `promtool test rules`.
rule_files: [../../examples/prometheus/rules.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'tablesync_stale{table="Late"}', values: 1x10 }
      - { series: 'tablesync_stale{table="Fresh"}', values: 0x10 }
      - { series: 'tablesync_check_ok{check="beat"}', values: '1 0 1 0x10' }
      - { series: 'tablesync_check_ok{check="slot tablesync_a"}', values: 0x10 }
      - { series: 'tablesync_log_slot_unused{connection="erp",pipeline="a",slot="tablesync_a"}', values: 1x10 }
      - { series: 'tablesync_differs{table="Down"}', values: 1x10 }
      - { series: 'tablesync_unchecked{table="Down"}', values: 1x10 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TablesyncDiffers, exp_alerts: [] }
      - eval_time: 5m
        alertname: TablesyncUnchecked
        exp_alerts:
          - exp_labels: { severity: ticket, table: Down }
            exp_annotations: { summary: "Down could not be checked. Fix the cause, and verify it again." }
      - eval_time: 5m
        alertname: TablesyncUnusedSlot
        exp_alerts:
          - exp_labels: { severity: page, connection: erp, pipeline: a, slot: tablesync_a }
            exp_annotations: { summary: A slot fills the disk of erp. Run tablesync slots remove tablesync_a. }
      - eval_time: 5m
        alertname: TablesyncStale
        exp_alerts: [{ exp_labels: { severity: page, table: Late }, exp_annotations: { summary: Late is stale. } }]
      - { eval_time: 4m, alertname: TablesyncPartDown, exp_alerts: [] }
      - eval_time: 7m
        alertname: TablesyncPartDown
        exp_alerts:
          - exp_labels: { severity: page, check: beat }
            exp_annotations: { summary: beat is unhealthy. Run tablesync health. }
