apiVersion: v2
name: daemonsetjob
description: A controller that runs one Job on every matching node
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [daemonset, job, node, maintenance]
