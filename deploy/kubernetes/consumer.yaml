apiVersion: apps/v1
kind: Deployment
metadata:
  name: recheck-consumer
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: consumer }
  template:
    metadata:
      labels: { app.kubernetes.io/component: consumer }
    spec:
      containers:
        - name: recheck
          args: [consumer, billing]
          env:
            - name: AMQP_URL
              valueFrom: { secretKeyRef: { name: recheck, key: BILLING_AMQP_URL } }
            - name: BILLING_DB
              valueFrom: { secretKeyRef: { name: recheck, key: BILLING_DB } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: recheck-consumer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: consumer }
