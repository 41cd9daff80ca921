# The ClusterClass of cluster-template-edge-topology.yaml. clusterctl adds it to that unless the namespace has it already,
# so the variables in this file count only for a namespace's first Cluster.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: hostgate-edge
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
      kind: HostgateClusterTemplate
      name: hostgate-edge
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: hostgate-edge
    machineInfrastructure:
      templateRef: &machines
        apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
        kind: HostgateMachineTemplate
        name: hostgate-edge
    # hostgate shows it a Machine only to retry a failed bootstrap, or while a spare Host can take the Machine's place.
    healthCheck: &health-check
      checks:
        nodeStartupTimeoutSeconds: ${NODE_STARTUP_TIMEOUT_SECONDS:=1800}
        # Not "False", which is also what a Node says while it waits for a network plugin.
        unhealthyNodeConditions:
          - type: Ready
            status: Unknown
            timeoutSeconds: ${NODE_SILENCE_TIMEOUT_SECONDS:=900}
      # A replaced Machine's box is wiped. When several are silent at once, that is an outage, and they are left alone.
      remediation:
        triggerIf:
          unhealthyLessThanOrEqualTo: ${MAX_UNHEALTHY_MACHINES:=1}
  workers:
    machineDeployments:
      - class: worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            name: hostgate-edge
        infrastructure:
          templateRef: *machines
        healthCheck: *health-check
        # One Machine at a time is upgraded in place, or else replaced on its own Host, so no spare is needed.
        rollout:
          strategy:
            type: RollingUpdate
            rollingUpdate:
              maxSurge: 0
              maxUnavailable: 1
  variables:
    - name: nodeCIDR
      required: true
      schema:
        openAPIV3Schema:
          type: string
          default: 10.254.0.0/16
          description: The boxes' lasting addresses. No site may use it for anything else, and it cannot change.
    - name: controlPlaneMaxSurge
      required: true
      schema:
        openAPIV3Schema:
          type: integer
          default: 1
          enum: [0, 1]
          description: For a change of more than the version, 1 needs a spare Host, and 0 three control-plane Nodes.
  patches:
    - name: node-cidr
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: HostgateClusterTemplate
            matchResources: {infrastructureCluster: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/nodeCIDR
              valueFrom: {variable: nodeCIDR}
    - name: rollout
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - op: add
              path: /spec/template/spec/rollout
              valueFrom:
                template: "strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: {{ .controlPlaneMaxSurge }}}}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: HostgateClusterTemplate
metadata:
  name: hostgate-edge
spec:
  template:
    spec:
      tunnel: true
      upgrade: InPlace
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: HostgateMachineTemplate
metadata:
  name: hostgate-edge
spec:
  template:
    # A hostSelector here chooses among a Cluster's Hosts by label, and lets unbound Hosts be taken too.
    spec: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: hostgate-edge
spec:
  template:
    spec:
      kubeadmConfigSpec:
        initConfiguration:
          localAPIEndpoint:
            advertiseAddress: "{{ ds.meta_data.local_ipv4 }}"
          nodeRegistration:
            # Workloads run on the control plane too.
            taints: []
            name: "{{ ds.meta_data.local_hostname }}"
            kubeletExtraArgs:
              - name: provider-id
                value: "{{ ds.meta_data.provider_id }}"
              - name: node-ip
                value: "{{ ds.meta_data.local_ipv4 }}"
        joinConfiguration:
          controlPlane:
            localAPIEndpoint:
              advertiseAddress: "{{ ds.meta_data.local_ipv4 }}"
          nodeRegistration:
            taints: []
            name: "{{ ds.meta_data.local_hostname }}"
            kubeletExtraArgs:
              - name: provider-id
                value: "{{ ds.meta_data.provider_id }}"
              - name: node-ip
                value: "{{ ds.meta_data.local_ipv4 }}"
        preKubeadmCommands:
          # Without the exit, the commands after a failed one would still run.
          - hostgate node prepare --kubernetes-version {{ ds.meta_data.kubernetes_version }}
            --release-url '${KUBERNETES_RELEASE_URL:=https://dl.k8s.io/release}' || exit 1
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: hostgate-edge
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ ds.meta_data.local_hostname }}"
          kubeletExtraArgs:
            - name: provider-id
              value: "{{ ds.meta_data.provider_id }}"
            - name: node-ip
              value: "{{ ds.meta_data.local_ipv4 }}"
      preKubeadmCommands:
        # Without the exit, the commands after a failed one would still run.
        - hostgate node prepare --kubernetes-version {{ ds.meta_data.kubernetes_version }}
          --release-url '${KUBERNETES_RELEASE_URL:=https://dl.k8s.io/release}' || exit 1
