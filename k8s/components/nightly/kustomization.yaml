apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [cronjob.yaml, rbac.yaml]
configMapGenerator:
  - name: mdctr-launcher
    files: [launch.py]
patches:
  # Suspended, the RayJob starts nothing and serves as the template that each night copies.
  # Retries are left to the CronJob, which can tell a lost node from a rejected model.
  - target: {kind: RayJob}
    patch: |
      - {op: replace, path: /metadata/name, value: mdctr-nightly-template}
      - {op: add, path: /spec/suspend, value: true}
      - {op: replace, path: /spec/entrypoint, value: mdctr retrain /etc/mdctr/job.yaml}
      - {op: replace, path: /spec/backoffLimit, value: 0}
