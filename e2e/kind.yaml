# The second worker runs the static CPU manager, so that exclusive cores can be tried.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
  - role: worker
    labels: {cpu-manager: none}
  - role: worker
    labels: {cpu-manager: static}
    kubeadmConfigPatches:
      - |
        kind: JoinConfiguration
        nodeRegistration:
          kubeletExtraArgs: {cpu-manager-policy: static, reserved-cpus: "0"}
