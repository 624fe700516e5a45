# Of the type `local`, because the kubelet applies a pod's fsGroup to that, and not to a hostPath.
apiVersion: v1
kind: PersistentVolume
metadata: { name: volume }
spec:
  capacity: { storage: 20Gi }
  accessModes: [ReadWriteOnce]
  local: { path: /srv/volume }
  nodeAffinity:
    required:
      nodeSelectorTerms: [{ matchExpressions: [{ key: kubernetes.io/hostname, operator: Exists }] }]
---
apiVersion: v1
kind: ConfigMap
metadata: { name: policies }
data:
  tasks.toml: |
    [tasks.shell]
    [tasks.builder]
    user = "root"
    storage = "disk"
    limits = { disk = "32MiB" }
  main.cedar: |
    permit (principal, action in [Action::"run", Action::"beRoot"], resource);
    permit (principal, action in [Action::"read", Action::"execute"], resource)
    when { resource in [Path::"/usr", Path::"/bin", Path::"/lib", Path::"/lib64"] };
    permit (principal, action == Action::"read", resource in Path::"/etc");
