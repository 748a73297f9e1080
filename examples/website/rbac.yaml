apiVersion: v1
kind: ServiceAccount
metadata: {name: websites}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: websites}
rules:
  - {apiGroups: [example.com], resources: [websites], verbs: [get, list, watch, patch]}
  # Some clusters ask for websites/finalizers before they allow an owner reference to a Website.
  - {apiGroups: [example.com], resources: [websites/status, websites/finalizers], verbs: [update]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [directory], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: websites}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: websites}
subjects: [{kind: ServiceAccount, name: websites}]
