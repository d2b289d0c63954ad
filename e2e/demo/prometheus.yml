global: {scrape_interval: 5s}
rule_files: [/etc/xds/alerts.yml]
scrape_configs:
  - job_name: xds
    static_configs: [{targets: ["xds:18001"]}]
