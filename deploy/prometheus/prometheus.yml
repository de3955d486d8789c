# For compose.yaml. The rules expect the job to be named graphkiln.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - rules.yml
scrape_configs:
  - job_name: graphkiln
    static_configs:
      - targets: ["graphkiln:9447"]
