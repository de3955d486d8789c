apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: graphkiln
spec:
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [graphkiln, graphkiln-proxy]}
  jobLabel: app.kubernetes.io/name # The rules expect these two names.
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
      relabelings:
        # A replica's address changes when it moves, and its name does not.
        - sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
