# Needs the Secrets graphkiln-tls and graphkiln-tokens, and an overlay that names your image.
# See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: graphkiln
resources:
  - proxy.yaml
  - replicas.yaml
configMapGenerator:
  - name: graphkiln
    files: [serve.conf]
  - name: graphkiln-proxy
    files: [haproxy.cfg]
