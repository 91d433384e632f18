# Prometheus rules for Handrail's /metrics. Every server reports the same figures, taken from the database, so each
# rule takes their maximum. Figures of runs cover the last 24 hours. Test changes with:
#   promtool test rules ops/alerts_test.yml
groups:
  - name: handrail
    rules:
      - alert: HandrailQueueOld
        expr: max by (job) (handrail_queue_age_seconds) > 300
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Work has been due for {{ $value | humanizeDuration }}, and no worker has taken it.
          runbook: docs/runbooks/provider-outage.md#if-the-queue-is-old

      - alert: HandrailReconciliationBacklog
        expr: max by (job) (handrail_unknown_command_age_seconds) > 1800
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The outcome of a command has been unknown for {{ $value | humanizeDuration }}.
          runbook: docs/runbooks/duplicate-commands.md

      - alert: HandrailBreakerOpen
        # No page: a breaker stays open until a call probes it, even if nothing is waiting on it.
        expr: max by (job, dependency) (handrail_breaker_open) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Calls to {{ $labels.dependency }} keep failing, and are paused.
          runbook: docs/runbooks/provider-outage.md

      - alert: HandrailCostPerCompletedRun
        # Twice the flow's mean over the week before, on enough runs to mean something.
        expr: |
          max by (job, flow) (handrail_flow_completed_run_cost_dollars)
            > 2 * max by (job, flow) (avg_over_time(handrail_flow_completed_run_cost_dollars[7d] offset 1d))
          and max by (job, flow) (handrail_flow_ended_runs) >= 10
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: A completed run of {{ $labels.flow }} costs ${{ $value | printf "%.2f" }}, over twice as much as usual.
          runbook: docs/runbooks/runaway-cost.md

      - alert: HandrailTenantSpend
        # Over $10 in a day, unless that is within three times the tenant's mean. A new tenant has no mean.
        expr: |
          max by (job, tenant) (handrail_tenant_cost_dollars) > 10
          unless max by (job, tenant) (handrail_tenant_cost_dollars)
            <= 3 * max by (job, tenant) (avg_over_time(handrail_tenant_cost_dollars[7d] offset 1d))
        for: 10m
        labels: {severity: page}
        annotations:
          summary: The tenant {{ $labels.tenant }} has spent ${{ $value | printf "%.2f" }} in a day, far more than usual.
          runbook: docs/runbooks/runaway-cost.md

      - alert: HandrailNoProgress
        expr: max by (job, flow) (handrail_flow_no_progress_steps + handrail_flow_repeat_steps) >= 5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: In a day, {{ $value }} steps of {{ $labels.flow }} were stopped for going in circles.
          runbook: docs/runbooks/runaway-cost.md#if-steps-go-in-circles
