# Counters are summed over replicas. Gauges are each replica's view of the whole fleet.
groups:
  - name: stockade-containment
    rules:
      - alert: StockadeProbeEscaped
        expr: max by (family) (stockade_suite_nodes{verdict="escaped"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.family }} probe escaped on {{ $value }} node(s)"
          description: "`stockade audit list --kind suite` names the nodes and the probes."
      - alert: StockadeProbeInconclusive
        expr: max by (family) (stockade_suite_nodes{verdict="inconclusive"}) > 0
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.family }} probe was inconclusive on {{ $value }} node(s)"
          description: "That guard is unproven there. `stockade audit list --kind suite --json` says why."
      - alert: StockadeSuiteStale
        expr: max(stockade_suite_age_seconds) > 6 * 3600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A connected node has not run the suite for six hours"
          description: "`stockade fleet list --json` has the time of each node's last pass."
      - alert: StockadeBundleRefused
        expr: sum(increase(stockade_refusals_total{action="bundle_refused"}[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "A node refused a policy revision"
          description: "It was altered, replayed or invalid there. See `stockade audit list --kind refusal`."
      - alert: StockadeNodeCloned
        expr: max by (node, addresses) (stockade_nodes_cloned) > 0
        labels: { severity: critical }
        annotations:
          summary: "The key of {{ $labels.node }} was in use from two places: {{ $labels.addresses }}"
          description: "Both are shut out. Revoke the node, and replace the secrets that its tasks may use."
      - alert: StockadeSecretInOutput
        expr: sum(increase(stockade_findings_total{finding="secret"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The scanner found a secret in a task's output"
          description: "`stockade audit list --kind finding` shows whether it was released."

  - name: stockade-availability
    rules:
      - alert: StockadeReplicaDown
        expr: up{job="stockade"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: "The replica is down, cannot reach its store, or Prometheus's token has expired."
      - alert: StockadeNoReadyNode
        expr: max(stockade_nodes{state="ready"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No node can take a task"
          description: "`stockade fleet list` gives each node's state."
      - alert: StockadeNodesUnavailable
        expr: max by (state) (stockade_nodes{state=~"offline|stalled|syncing|quarantined"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} node(s) are {{ $labels.state }}"
          description: "`stockade fleet list` names them. Revoke a node that is gone for good."
      - alert: StockadeRunsFailing
        expr: |
          sum(rate(stockade_runs_total{status=~"error|lost"}[10m]))
            / sum(rate(stockade_runs_total[10m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of runs are lost or fail in Stockade itself"
          description: "`stockade audit list --kind run_ended` has their messages."
      - alert: StockadeRunsTurnedAway
        expr: sum(rate(stockade_runs_total{status="turned_away"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Runs are being turned away for lack of a node or of room"
          description: "`stockade audit list --kind run_refused --since 15m` says whose, and why."

  - name: stockade-audit
    rules:
      - alert: StockadeAuditWritesFailing
        expr: sum(increase(stockade_audit_write_failures_total[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "The audit log cannot be written"
          description: "Nodes keep their events meanwhile. Check the store, then run `stockade audit verify`."
      - alert: StockadeAuditSpoolFull
        expr: max(stockade_nodes{state="backlogged"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} node(s) take no tasks because their audit spool is full"
          description: "They resume once the control plane has stored their events."
