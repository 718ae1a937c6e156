# The names and grants of the Go controller's Helm chart. Most black-box tests give Evenkeel
# nothing else, which shows that a cluster that ran that chart needs no change.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cloud-controller-manager
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:cloud-controller-manager
rules:
  # Services are read through a watch alone, hence no `get`.
  - apiGroups: [""]
    resources: [services, services/status]
    verbs: [list, watch, patch, update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: ["*"]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch, update]
  # Leader election replaces the whole Lease, checked by its resourceVersion, hence no `patch`.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, list, watch, update]
  # The Go controller's older election lock.
  - apiGroups: [""]
    resources: [endpoints]
    verbs: [create, get, list, watch, update]
  # For --use-service-account-credentials.
  - apiGroups: [""]
    resources: [serviceaccounts, serviceaccounts/token]
    verbs: [create]
  # To check who is asking for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system:cloud-controller-manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:cloud-controller-manager
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
---
# The ConfigMap behind this Role names the authorities that sign client certificates.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cloud-controller-manager:apiserver-authentication-reader
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
