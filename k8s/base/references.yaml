# A generated name ends in a hash of the content, and Kustomize must be told where a RayJob uses it.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - kind: RayJob
        path: spec/rayClusterSpec/headGroupSpec/template/spec/volumes/configMap/name
