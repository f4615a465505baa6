apiVersion: apps/v1
kind: Deployment
metadata:
  name: recheck-producer
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: producer }
  template:
    metadata:
      labels: { app.kubernetes.io/component: producer }
    spec:
      containers:
        - name: recheck
          args: [producer, shop]
          env:
            - name: AMQP_URL
              valueFrom: { secretKeyRef: { name: recheck, key: SHOP_AMQP_URL } }
            - name: SHOP_DB
              valueFrom: { secretKeyRef: { name: recheck, key: SHOP_DB } }
            - name: SHOP_TOKEN
              valueFrom: { secretKeyRef: { name: recheck, key: SHOP_TOKEN } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: recheck-producer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: producer }
---
apiVersion: v1
kind: Service
metadata:
  name: recheck-producer
spec:
  selector: { app.kubernetes.io/component: producer }
  ports:
    - { name: http, port: 7400, targetPort: http }
