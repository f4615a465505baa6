# Scales a consumer on its backlog, with KEDA. Remove `replicas` from the deployment first.
# The database must allow each replica `concurrency` connections per pair, plus two.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: recheck-consumer
spec:
  scaleTargetRef:
    name: recheck-consumer
  # Must not be 0: a pair without a consumer raises an alert, and its messages are not redelivered.
  minReplicaCount: 2
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # Counts queued messages, not pending ones, because more replicas do not shorten a retry's backoff.
        query: |
          sum(max by (topic) (recheck_queue_depth{consumer="billing"} >= 0)
              unless max by (topic) (recheck_paused{consumer="billing"}) == 1)
        # The target number of queued messages per replica.
        threshold: "5000"
