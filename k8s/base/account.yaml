# The Ray pods' identity, for a bucket's policy to name. It has no rights in Kubernetes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mdctr
automountServiceAccountToken: false
