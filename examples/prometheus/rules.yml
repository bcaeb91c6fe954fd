# Alert rules for /metrics of `tablesync web`, scraped as the job "tablesync".
groups:
  - name: tablesync
    rules:
      - alert: TablesyncDashboardDown
        expr: up{job="tablesync"} == 0
        for: 5m
        labels: { severity: page }
        annotations: { summary: "tablesync web does not answer, so no other alert can fire." }
      - alert: TablesyncPartDown
        expr: tablesync_check_ok{check!~"slot .*"} == 0
        for: 2m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.check }} is unhealthy. Run tablesync health." }
      - alert: TablesyncStale
        expr: tablesync_stale == 1
        for: 2m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.table }} is stale." }
      - alert: TablesyncFailing
        expr: tablesync_failing == 1
        labels: { severity: page }
        annotations: { summary: "{{ $labels.table }} is failing." }
      - alert: TablesyncIncomplete
        expr: tablesync_incomplete == 1
        for: 2m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.table }} is incomplete. Run tablesync status." }
      - alert: TablesyncStalled
        expr: tablesync_stalled == 1
        for: 2m
        labels: { severity: page }
        annotations: { summary: "The run of {{ $labels.table }} has stalled." }
      - alert: TablesyncHookFailed
        expr: tablesync_hook_failed == 1 or tablesync_group_hook_failed == 1
        labels: { severity: page }
        annotations: { summary: "A hook of {{ $labels.table }}{{ $labels.group }} failed. Run tablesync status." }
      - alert: TablesyncLogAtRisk
        expr: tablesync_log_at_risk == 1
        labels: { severity: page }
        annotations: { summary: "The log of {{ $labels.connection }} is not read in time by {{ $labels.pipeline }}. Run tablesync health." }
      - alert: TablesyncPositionLost
        expr: tablesync_log_position_lost == 1
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.pipeline }} has lost its position, so its next run reads every row." }
      - alert: TablesyncLogUnmeasured
        expr: tablesync_log_unmeasured == 1
        for: 5m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.connection }} does not say how much log it keeps for {{ $labels.pipeline }}." }
      - alert: TablesyncUnusedSlot
        expr: tablesync_log_slot_unused == 1
        for: 2m
        labels: { severity: page }
        annotations: { summary: "A slot fills the disk of {{ $labels.connection }}. Run tablesync slots remove {{ $labels.slot }}." }
      - alert: TablesyncDiffers
        expr: tablesync_differs == 1 unless tablesync_unchecked == 1
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.table }} differs from its source." }
      - alert: TablesyncUnchecked
        expr: tablesync_unchecked == 1
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.table }} could not be checked. Fix the cause, and verify it again." }
      - alert: TablesyncRejects
        expr: tablesync_open_rejects > 0
        for: 1h
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.table }} has {{ $value }} rejected rows." }
      - alert: TablesyncBacklog
        expr: sum without (queue) (tablesync_queue_depth) > 100
        for: 30m
        labels: { severity: ticket }
        annotations: { summary: "Tasks are piling up. Add workers, or raise maxConcurrency." }
