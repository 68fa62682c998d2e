apiVersion: v1
kind: ServiceAccount
metadata:
  name: mdctr-nightly
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mdctr-nightly
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [get]
    resourceNames: [mdctr-nightly-template]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [get, delete]
    resourceNames: [mdctr-nightly-run]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [create]  # RBAC cannot limit this verb to a name
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mdctr-nightly
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mdctr-nightly}
subjects:
  - {kind: ServiceAccount, name: mdctr-nightly}
