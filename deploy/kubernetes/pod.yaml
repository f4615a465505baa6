# The settings that the three deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  replicas: 2
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Must exceed shutdown_timeout.
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: config
          configMap: { name: recheck }
      containers:
        - name: recheck
          image: recheck
          ports:
            - { name: http, containerPort: 7400 }
          volumeMounts:
            - { name: config, mountPath: /etc/recheck, readOnly: true }
          # A restart cannot fix an outage, so only the readiness probe checks the broker and databases.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
