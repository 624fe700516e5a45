# Scrapes a control plane. List each replica, not a load balancer: each has counters of its own.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: stockade
    scrape_interval: 15s
    authorization:
      # stockade token create prometheus --role monitor > stockade.token
      credentials_file: stockade.token
    # Off loopback the API uses TLS:
    # scheme: https
    # tls_config: { ca_file: stockade-ca.pem }
    static_configs:
      - targets: ["127.0.0.1:7420"]
