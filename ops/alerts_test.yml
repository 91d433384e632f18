# Each rule fires on its incident, and stays quiet on the near miss beside it.
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: an old queue, seen by two servers, is one alert
    interval: 5m
    input_series:
      - {series: 'handrail_queue_age_seconds{job="h",instance="a"}', values: 0 400 0 600 900}
      - {series: 'handrail_queue_age_seconds{job="h",instance="b"}', values: 0 400 0 600 900}
    alert_rule_test:
      - {alertname: HandrailQueueOld, eval_time: 5m}
      - {alertname: HandrailQueueOld, eval_time: 15m}
      - alertname: HandrailQueueOld
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: h, severity: page}
            exp_annotations:
              summary: Work has been due for 15m 0s, and no worker has taken it.
              runbook: docs/runbooks/provider-outage.md#if-the-queue-is-old

  - name: an unknown outcome gets half an hour to reconcile by itself
    interval: 5m
    input_series:
      - {series: 'handrail_unknown_command_age_seconds{job="h"}', values: 0+300x8}
    alert_rule_test:
      - {alertname: HandrailReconciliationBacklog, eval_time: 35m}
      - alertname: HandrailReconciliationBacklog
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: h, severity: page}
            exp_annotations:
              summary: The outcome of a command has been unknown for 40m 0s.
              runbook: docs/runbooks/duplicate-commands.md

  - name: a breaker that closes soon is no alert
    interval: 5m
    input_series:
      - {series: 'handrail_breaker_open{job="h",dependency="tool:refund"}', values: 1 1 1}
      - {series: 'handrail_breaker_open{job="h",dependency="tool:lookup"}', values: 1 stale}
    alert_rule_test:
      - alertname: HandrailBreakerOpen
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: h, dependency: "tool:refund", severity: ticket}
            exp_annotations:
              summary: Calls to tool:refund keep failing, and are paused.
              runbook: docs/runbooks/provider-outage.md

  - name: cost is compared with the flow's own past
    interval: 5m
    input_series:
      - {series: 'handrail_flow_completed_run_cost_dollars{job="h",flow="jumped"}', values: 0.1x300 0.5x12}
      - {series: 'handrail_flow_completed_run_cost_dollars{job="h",flow="rare"}', values: 0.1x300 0.5x12}
      - {series: 'handrail_flow_completed_run_cost_dollars{job="h",flow="dear"}', values: 2x300 3x12}
      - {series: 'handrail_flow_ended_runs{job="h",flow="jumped"}', values: 50x313}
      - {series: 'handrail_flow_ended_runs{job="h",flow="rare"}', values: 2x313}
      - {series: 'handrail_flow_ended_runs{job="h",flow="dear"}', values: 50x313}
    alert_rule_test:
      - {alertname: HandrailCostPerCompletedRun, eval_time: 25h}
      - alertname: HandrailCostPerCompletedRun
        eval_time: 26h
        exp_alerts:
          - exp_labels: {job: h, flow: jumped, severity: ticket}
            exp_annotations:
              summary: A completed run of jumped costs $0.50, over twice as much as usual.
              runbook: docs/runbooks/runaway-cost.md

  - name: spend is compared with the tenant's own past, if it has one
    interval: 5m
    input_series:
      - {series: 'handrail_tenant_cost_dollars{job="h",tenant="jumped"}', values: 5x300 40x12}
      - {series: 'handrail_tenant_cost_dollars{job="h",tenant="new"}', values: _x300 25x12}
      - {series: 'handrail_tenant_cost_dollars{job="h",tenant="large"}', values: 500x300 900x12}
      - {series: 'handrail_tenant_cost_dollars{job="h",tenant="small"}', values: 0.1x300 2x12}
    alert_rule_test:
      - alertname: HandrailTenantSpend
        eval_time: 26h
        exp_alerts:
          - exp_labels: {job: h, tenant: jumped, severity: page}
            exp_annotations:
              summary: The tenant jumped has spent $40.00 in a day, far more than usual.
              runbook: docs/runbooks/runaway-cost.md
          - exp_labels: {job: h, tenant: new, severity: page}
            exp_annotations:
              summary: The tenant new has spent $25.00 in a day, far more than usual.
              runbook: docs/runbooks/runaway-cost.md

  - name: repeated and stalled steps count together
    interval: 5m
    input_series:
      - {series: 'handrail_flow_no_progress_steps{job="h",flow="lost"}', values: 3x3}
      - {series: 'handrail_flow_repeat_steps{job="h",flow="lost"}', values: 2x3}
      - {series: 'handrail_flow_no_progress_steps{job="h",flow="fine"}', values: 4x3}
      - {series: 'handrail_flow_repeat_steps{job="h",flow="fine"}', values: 0x3}
    alert_rule_test:
      - alertname: HandrailNoProgress
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: h, flow: lost, severity: ticket}
            exp_annotations:
              summary: In a day, 5 steps of lost were stopped for going in circles.
              runbook: docs/runbooks/runaway-cost.md#if-steps-go-in-circles
