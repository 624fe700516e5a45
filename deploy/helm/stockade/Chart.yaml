apiVersion: v2
name: stockade
description: Runs untrusted code under Cedar policies
type: application
version: 0.2.0
appVersion: 0.2.0
# A Service with one port on both TCP and UDP.
kubeVersion: ">=1.26.0-0"
