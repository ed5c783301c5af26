# The rights that podstatus needs when an agent runs as a service account. There is one role for each
# thing that an agent may choose to do. Leave out those that yours does not do, with their bindings.
#
#   node-agent-pod-status                     always
#   node-agent-events                         if it calls `event`
#   node-agent-whole-node, node-agent-lease   if it calls `register`
#
# Prefer a node's own identity (system:node:NAME), which needs none of this file. The server confines
# that identity to its own node. RBAC cannot do so, and each role below reaches every node.
#
# The account is in kube-system. Under the default flow schemas, its requests for Leases then share the
# priority level `leader-election` with the control plane's own. If you run many nodes, use another
# namespace. All their requests then go to `workload-low`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-agent
  namespace: kube-system
---
# Lets the account read and delete any pod in the cluster, and write any pod's status. A patch of
# pods/status can also change labels and annotations, so the account can relabel any pod, and thereby
# move it into a Service or out of a NetworkPolicy.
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
# Lets the account create and change Events in any namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-agent-events
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-agent-events
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-agent-events
subjects:
  - kind: ServiceAccount
    name: node-agent
    namespace: kube-system
---
# Lets the account read any Node, create Nodes of any name, and write any Node's status. A patch of
# nodes/status can also change labels and annotations, so the account can relabel any Node, and thereby
# draw pods to it. That includes the labels that a node's own identity may not set.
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
# Lets the account read, create and renew any node's Lease, so it can make any node look alive.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-agent-lease
  namespace: kube-node-lease
rules:
  # Under the admission plugin OwnerReferencesPermissionEnforcement, it takes `delete` to give an existing
  # Lease an owner. Without that verb the Lease is still renewed, but is not deleted with its Node.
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
