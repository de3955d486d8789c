apiVersion: apps/v1
kind: Deployment
metadata:
  name: graphkiln-proxy
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-proxy
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphkiln-proxy
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 620 # The pause before stopping, and as long as a client waits.
      securityContext:
        runAsNonRoot: true
        runAsUser: 99 # The image's haproxy user.
        runAsGroup: 99
        fsGroup: 99
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: graphkiln-proxy
      containers:
        - name: haproxy
          # Its stop signal is SIGUSR1, on which HAProxy finishes the calls under way.
          image: docker.io/library/haproxy:2.6
          command: [haproxy, -W, -db, -f, /etc/graphkiln/config/haproxy.cfg]
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # In full, since HAProxy does not use the search list of resolv.conf.
            - {name: REPLICA_DOMAIN, value: "graphkiln-replicas.$(NAMESPACE).svc.cluster.local"}
            - {name: TLS_DIRECTORY, value: /etc/graphkiln/tls}
            - {name: TLS_NAME, value: graphkiln}
            # One for each rank. Either proxy can hold a job of 16,384 alone.
            - {name: MAX_CONNECTIONS, value: "20000"}
          ports:
            - {name: grpc, containerPort: 7447}
            - {name: http, containerPort: 9447}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            initialDelaySeconds: 5 # Time to find all replicas, and not only the first.
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [sleep, "10"] # Until every node has dropped this pod from the Service.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/graphkiln/config, readOnly: true}
            - {name: tls, mountPath: /etc/graphkiln/tls, readOnly: true}
      volumes:
        - name: config
          configMap: {name: graphkiln-proxy}
        - name: tls
          secret: {secretName: graphkiln-tls, defaultMode: 0440}
---
# What callers connect to.
apiVersion: v1
kind: Service
metadata:
  name: graphkiln
spec:
  selector:
    app.kubernetes.io/name: graphkiln-proxy
  ports:
    - {name: grpc, port: 7447, targetPort: grpc}
---
# For Prometheus. Apart, so that exposing the Service above does not expose the metrics.
apiVersion: v1
kind: Service
metadata:
  name: graphkiln-proxies
  labels:
    app.kubernetes.io/name: graphkiln-proxy
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: graphkiln-proxy
  ports:
    - {name: http, port: 9447, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: graphkiln-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-proxy
