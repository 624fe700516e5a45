# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a probe that escapes or is inconclusive alerts at once, and no other verdict does
    interval: 1m
    input_series:
      - { series: 'stockade_suite_nodes{instance="a",family="network",verdict="contained"}', values: 3 2 3 }
      - { series: 'stockade_suite_nodes{instance="a",family="escape",verdict="unavailable"}', values: 3 3 3 }
      - { series: 'stockade_suite_nodes{instance="a",family="network",verdict="escaped"}', values: 0 1 0 }
      - { series: 'stockade_suite_nodes{instance="b",family="network",verdict="escaped"}', values: 0 1 0 }
      - { series: 'stockade_suite_nodes{instance="a",family="redos",verdict="inconclusive"}', values: 0 0 2 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 0m, exp_samples: [] }
      - expr: ALERTS
        eval_time: 1m
        exp_samples:
          - labels: 'ALERTS{alertname="StockadeProbeEscaped",alertstate="firing",family="network",severity="critical"}'
            value: 1
      - expr: ALERTS
        eval_time: 2m
        exp_samples:
          - labels: 'ALERTS{alertname="StockadeProbeInconclusive",alertstate="firing",family="redos",severity="warning"}'
            value: 1

  - name: the first failed write and the first refused bundle alert
    interval: 1m
    input_series:
      - { series: stockade_audit_write_failures_total, values: 0 0 1 }
      - { series: 'stockade_refusals_total{action="bundle_refused"}', values: 0 0 1 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 1m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS)
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="StockadeAuditWritesFailing"}', value: 1 }
          - { labels: '{alertname="StockadeBundleRefused"}', value: 1 }

  - name: a cloned node alerts once, with its addresses
    interval: 1m
    input_series:
      - { series: 'stockade_nodes_cloned{instance="a"}', values: 0 0 }
      - { series: 'stockade_nodes_cloned{instance="a",node="n",addresses="x y"}', values: _ 1 }
      - { series: 'stockade_nodes_cloned{instance="b",node="n",addresses="x y"}', values: _ 1 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 0m, exp_samples: [] }
      - expr: ALERTS
        eval_time: 1m
        exp_samples:
          - labels: 'ALERTS{addresses="x y",alertname="StockadeNodeCloned",alertstate="firing",node="n",severity="critical"}'
            value: 1

  - name: runs that keep being turned away alert, and do not count as failures
    interval: 1m
    input_series:
      - { series: 'stockade_runs_total{status="turned_away"}', values: 0+5x20 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StockadeRunsTurnedAway"}', value: 1 }
