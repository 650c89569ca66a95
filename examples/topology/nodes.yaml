# For the sandbox: racks of three and two nodes in block east, and one of two in block west.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: east-a-1
      labels: {example.com/block: east, example.com/rack: a}
    status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: east-a-2
      labels: {example.com/block: east, example.com/rack: a}
    status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: east-a-3
      labels: {example.com/block: east, example.com/rack: a}
    status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: east-b-1
      labels: {example.com/block: east, example.com/rack: b}
    status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: east-b-2
      labels: {example.com/block: east, example.com/rack: b}
    status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: west-a-1
      labels: {example.com/block: west, example.com/rack: a}
    status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: west-a-2
      labels: {example.com/block: west, example.com/rack: a}
    status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
