# A quarter of the usual share of each worker, and a ceiling on what reaches its pods.
apiVersion: evenkeel.io/v1alpha1
kind: TenantPolicy
metadata: {name: reports}
spec:
  namespaces: [reports]
  budget: {weight: 25}
  limitsPerNode: {requestsPerSecond: 50}
