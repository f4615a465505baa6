# The three services, two replicas each. The broker and the databases are not included.
# Copy secrets.env.example to secrets.env, set its values, set your image below, and run:
#   kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs: { app.kubernetes.io/name: recheck }
    includeSelectors: true

resources:
  - producer.yaml
  - consumer.yaml
  - callback.yaml

patches:
  - path: pod.yaml
    target: { kind: Deployment }

images:
  - name: recheck
    newTag: local

# The generated names include a content hash, so a change triggers a rolling update.
configMapGenerator:
  - name: recheck
    files: [recheck.toml]

secretGenerator:
  - name: recheck
    envs: [secrets.env]
