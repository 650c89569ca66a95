# Kubeflow Trainer makes a JobSet from the runtime's template, so the annotation goes there.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-gang
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    metadata:
      annotations:
        corral.io/gang: "true"
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              template:
                spec:
                  schedulerName: yunikorn
                  containers:
                    - name: node
                      image: busybox:1.37
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: distil
spec:
  runtimeRef: {kind: TrainingRuntime, name: torch-gang}
  trainer:
    numNodes: 3
    command: [sleep, "20"]
    resourcesPerNode:
      requests: {cpu: "3", memory: 1Gi}
