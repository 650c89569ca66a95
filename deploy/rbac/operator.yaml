# The right to hold, boost, move and pause, for those who do not use the chart. Create it in
# Corral's namespace, and bind it to your operators with a RoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: corral-operator}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [corral-controls]
    verbs: [get, create, patch]
