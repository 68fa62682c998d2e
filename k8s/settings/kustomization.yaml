# What you change: the image here, and the bucket and the columns in job.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: mdctr
    newName: your-registry/mdctr
    newTag: your-tag
configMapGenerator:
  - name: mdctr-job
    files: [job.yaml]
