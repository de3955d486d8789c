# The dashboards, under the label that the sidecar of Grafana's Helm chart looks for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: graphkiln-dashboards
    files:
      # The sidecar puts all dashboards in one folder.
      - graphkiln-isolation.json=dashboards/isolation.json
      - graphkiln-passes.json=dashboards/passes.json
      - graphkiln-proxies.json=dashboards/proxies.json
      - graphkiln-service.json=dashboards/service.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
