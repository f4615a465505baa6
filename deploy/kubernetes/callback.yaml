apiVersion: apps/v1
kind: Deployment
metadata:
  name: recheck-callback
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: callback }
  template:
    metadata:
      labels: { app.kubernetes.io/component: callback }
    spec:
      containers:
        - name: recheck
          args: [callback]
          env:
            - name: AMQP_URL
              valueFrom: { secretKeyRef: { name: recheck, key: CALLBACK_AMQP_URL } }
            - name: LEDGER_URL
              valueFrom: { secretKeyRef: { name: recheck, key: LEDGER_URL } }
            - name: SHOP_TOKEN
              valueFrom: { secretKeyRef: { name: recheck, key: SHOP_TOKEN } }
            - name: RECHECK_TOKEN
              valueFrom: { secretKeyRef: { name: recheck, key: RECHECK_TOKEN } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: recheck-callback
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: callback }
---
apiVersion: v1
kind: Service
metadata:
  name: recheck-callback
spec:
  selector: { app.kubernetes.io/component: callback }
  ports:
    - { name: http, port: 7400, targetPort: http }
