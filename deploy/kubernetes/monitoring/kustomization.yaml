# Apart from the base, since it needs the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: graphkiln
resources:
  - ../../grafana
  - prometheus-rule.yaml
  - service-monitor.yaml
