apiVersion: v2
name: evenkeel
description: A Kubernetes cloud-controller-manager for AWS
type: application
version: 0.1.0
appVersion: 0.1.0
