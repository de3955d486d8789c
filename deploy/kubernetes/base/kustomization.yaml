# Needs the Secrets graphkiln-tls, graphkiln-tokens, graphkiln-store and graphkiln-seal, and an overlay that names
# your image. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: graphkiln
resources:
  - proxy.yaml
  - replicas.yaml
  - store.yaml
configMapGenerator:
  - name: graphkiln
    files: [serve.conf]
  - name: graphkiln-proxy
    files: [haproxy.cfg]
  - name: graphkiln-store
    files: [store.conf]
