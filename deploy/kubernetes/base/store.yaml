# One pod with no volume: while it is away, each replica uses its own cache.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: graphkiln-store
spec:
  replicas: 1
  strategy:
    type: Recreate # Two would each hear only some of the replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-store
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphkiln-store
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999 # The image's valkey user.
        runAsGroup: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: valkey
          image: docker.io/valkey/valkey:8.1
          # The password goes through standard input, where ps does not show it.
          command:
            - sh
            - -ec
            - |
              password=$(cat /etc/graphkiln/store/password)
              exec valkey-server /etc/graphkiln/config/store.conf - <<END
              user default on >$password ~graphkiln:* +get +getex +getrange +info +pttl +scan +set +strlen +unlink
              END
          ports:
            - {name: store, containerPort: 6379}
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/graphkiln/config, readOnly: true}
            - {name: store, mountPath: /etc/graphkiln/store, readOnly: true}
      volumes:
        - name: config
          configMap: {name: graphkiln-store}
        # With the key of graphkiln-tls, or with graphkiln-seal, the store could give code to jobs.
        - name: store
          secret: {secretName: graphkiln-store, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: graphkiln-store
spec:
  selector:
    app.kubernetes.io/name: graphkiln-store
  ports:
    - {name: store, port: 6379, targetPort: store}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: graphkiln-store
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-store
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: graphkiln
      ports:
        - port: 6379
