apiVersion: v2
name: corral
description: A batch scheduler for Kubernetes that replaces Apache YuniKorn
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [scheduler, batch, gang-scheduling, yunikorn]
