#!/bin/bash
# The local cluster's storage provisioner: a folder and a local volume for each new claim.
set -eu
kubectl get persistentvolumeclaims --all-namespaces --watch \
    --output jsonpath='{.status.phase} {.metadata.uid} {.metadata.namespace} {.metadata.name} {.spec.resources.requests.storage}{"\n"}' |
    while read -r phase uid namespace name size; do
        [ "$phase" = Pending ] || continue
        # Owned as DeerFlow's Gateway would leave its home.
        install -d -o 1000 -g 1000 "volumes/$uid" "volumes/$uid/deer-flow"
        kubectl apply --filename - <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: "$uid"}
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  capacity: {storage: "$size"}
  claimRef: {namespace: "$namespace", name: "$name", uid: "$uid"}
  local: {path: "$PWD/volumes/$uid"}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/os, operator: Exists}]
END
    done
