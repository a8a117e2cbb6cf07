# The chart's values on the kind cluster. The install script adds the image's tag.
image: {pullPolicy: Never}
proxy:
  metricsAddress: "[::]:9145"
  minReadySeconds: 0
# On a two-core host the static worker has just one core to allocate, and the proxy may ask for all of it.
operator:
  nodeSelector: {node-role.kubernetes.io/control-plane: ""}
  tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
