# The least that podstatus needs, for an agent that runs as a service account.
# An agent with a node's identity (system:node:NAME) has all of it from the Node authorizer.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-agent
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-agent-pod-status
rules:
  # get: reads a pod after a conflict, or when the watch is late.
  # delete: completes a finished pod's deletion. Not needed with `delete_finished(false)`.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-agent-pod-status
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-agent-pod-status
subjects:
  - kind: ServiceAccount
    name: node-agent
    namespace: kube-system
---
# The rest is for an agent that calls `register` or `event`. Leave it out otherwise: unlike a node's
# identity, it lets the account write the status of every Node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-agent-whole-node
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-agent-whole-node
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-agent-whole-node
subjects:
  - kind: ServiceAccount
    name: node-agent
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-agent-lease
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-agent-lease
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: node-agent-lease
subjects:
  - kind: ServiceAccount
    name: node-agent
    namespace: kube-system
