# A StatefulSet, so that a replica keeps its name, its place on the proxies' ring and its cache across restarts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: graphkiln
spec:
  # No count of replicas, or every apply would overrule the autoscaler.
  serviceName: graphkiln-replicas
  podManagementPolicy: Parallel
  minReadySeconds: 30 # The proxies find a restarted replica before the next one stops.
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphkiln
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 620 # The drain delay, and as long as a client waits for an answer.
      securityContext:
        runAsNonRoot: true
        runAsUser: 7447
        runAsGroup: 7447
        fsGroup: 7447
        fsGroupChangePolicy: OnRootMismatch # Or each start would open all dumps to the group.
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: graphkiln
      containers:
        - name: graphkiln
          image: graphkiln
          args: [serve, --config, /etc/graphkiln/config/serve.conf]
          env:
            - {name: GRAPHKILN_SERVE_CACHE_URL, value: "rediss://graphkiln-store:6379"}
            - {name: GRAPHKILN_SERVE_CACHE_TLS_CA, value: /etc/graphkiln/store/ca.crt}
            - {name: GRAPHKILN_SERVE_CACHE_PASSWORD_FILE, value: /etc/graphkiln/store/password}
            - {name: GRAPHKILN_SERVE_CACHE_SECRET_FILE, value: /etc/graphkiln/seal/secret}
            # For an operator's commands under `kubectl exec`.
            - {name: GRAPHKILN_SERVER, value: "127.0.0.1:7447"}
            - {name: GRAPHKILN_TLS_CA, value: /etc/graphkiln/tls/ca.crt}
            - {name: GRAPHKILN_TLS_SERVER_NAME, value: graphkiln}
            - {name: GRAPHKILN_TOKEN_FILE, value: /etc/graphkiln/tokens/operators}
          ports:
            - {name: grpc, containerPort: 7447}
            - {name: http, containerPort: 9447}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 10Gi}
            limits: {cpu: "4", memory: 10Gi} # The server starts a thread for each CPU here.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /var/cache/graphkiln}
            - {name: dumps, mountPath: /var/lib/graphkiln}
            - {name: temporary, mountPath: /tmp}
            - {name: config, mountPath: /etc/graphkiln/config, readOnly: true}
            - {name: tls, mountPath: /etc/graphkiln/tls, readOnly: true}
            - {name: tokens, mountPath: /etc/graphkiln/tokens, readOnly: true}
            - {name: store, mountPath: /etc/graphkiln/store, readOnly: true}
            - {name: seal, mountPath: /etc/graphkiln/seal, readOnly: true}
      volumes:
        - name: temporary # For the C compiler.
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
        - name: config
          configMap: {name: graphkiln}
        - name: tls
          secret: {secretName: graphkiln-tls, defaultMode: 0440}
        - name: tokens
          secret: {secretName: graphkiln-tokens, defaultMode: 0440}
        - name: store
          secret:
            secretName: graphkiln-store
            defaultMode: 0440
            items: [{key: ca.crt, path: ca.crt}, {key: password, path: password}]
        - name: seal
          secret: {secretName: graphkiln-seal, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 12Gi}
    - metadata:
        name: dumps
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 6Gi}
---
# Gives each replica its DNS name.
apiVersion: v1
kind: Service
metadata:
  name: graphkiln-replicas
  labels:
    app.kubernetes.io/name: graphkiln
spec:
  clusterIP: None
  publishNotReadyAddresses: true # The proxies ask each replica themselves, which is quicker than DNS.
  selector:
    app.kubernetes.io/name: graphkiln
  ports:
    - {name: grpc, port: 7447, targetPort: grpc}
    - {name: http, port: 9447, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: graphkiln
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: graphkiln}
  minReplicas: 3
  maxReplicas: 12 # haproxy.cfg needs a line for each.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
  # Each change moves some jobs away from their rank reports, so one job's start causes none.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 180
    scaleDown:
      stabilizationWindowSeconds: 3600
      policies:
        - {type: Pods, value: 1, periodSeconds: 900}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: graphkiln
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln
---
# Calls come only through the proxies. Prometheus may be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: graphkiln
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: graphkiln
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: graphkiln-proxy
      ports:
        - port: 7447
    - ports:
        - port: 9447
