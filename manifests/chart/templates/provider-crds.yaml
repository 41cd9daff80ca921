{{- if .Values.featureGates.Provider }}
# Generated from src/api by `make crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: hostgate
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: hostgateclusters.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: HostgateCluster
    plural: hostgateclusters
    singular: hostgatecluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.controlPlaneEndpoint.host
      name: Endpoint
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The endpoint of a cluster that is made of Hosts.
        properties:
          spec:
            default: {}
            description: The endpoint of a cluster that is made of Hosts.
            properties:
              controlPlaneEndpoint:
                description: "A load balancer or virtual address. Without a host, hostgate fills in the initial Host's address, and the\ncluster can have only one control-plane Machine. A hosted control plane brings its own."
                nullable: true
                properties:
                  host:
                    maxLength: 512
                    nullable: true
                    type: string
                  port:
                    description: 6443 if it is not given.
                    format: int32
                    maximum: 65535
                    minimum: 0
                    nullable: true
                    type: integer
                type: object
              endpointHostName:
                description: The Host whose own address is the endpoint. It is kept for the control plane. Written by hostgate.
                maxLength: 253
                nullable: true
                type: string
              nodeCIDR:
                description: Each Machine gets a lasting IPv4 address from this range, beside whatever DHCP gives its box.
                maxLength: 64
                nullable: true
                type: string
              tunnel:
                description: Reach the cluster through its hosts' links to the gateway. hostgate fills in the endpoint.
                nullable: true
                type: boolean
              upgrade:
                description: "What a change of only the Kubernetes version does. `Replace`, the default, replaces each Machine and wipes its\nbox. `InPlace` upgrades each box where it stands."
                enum:
                - Replace
                - InPlace
                nullable: true
                type: string
            type: object
            x-kubernetes-validations:
            - message: tunnel cannot change, since certificates name the endpoint; make a new Cluster
              rule: (has(self.tunnel) && self.tunnel) == (has(oldSelf.tunnel) && oldSelf.tunnel)
            - message: nodeCIDR cannot change, since Nodes have its addresses; make a new Cluster
              rule: "(has(self.nodeCIDR) ? self.nodeCIDR : '') == (has(oldSelf.nodeCIDR) ? oldSelf.nodeCIDR : '')"
          status:
            description: What hostgate last observed.
            nullable: true
            properties:
              addresses:
                description: Of a Machine's Host.
                items:
                  properties:
                    address:
                      type: string
                    type:
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      type: string
                    reason:
                      default: ""
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                nullable: true
                properties:
                  provisioned:
                    default: false
                    type: boolean
                type: object
            type: object
        title: HostgateCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: hostgate
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: hostgateclustertemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: HostgateClusterTemplate
    plural: hostgateclustertemplates
    singular: hostgateclustertemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The model of the HostgateClusters that a ClusterClass makes.
        properties:
          spec:
            default:
              template: {}
            description: The model of the HostgateClusters that a ClusterClass makes.
            properties:
              template:
                properties:
                  metadata:
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        nullable: true
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        nullable: true
                        type: object
                    type: object
                  spec:
                    default: {}
                    description: The endpoint of a cluster that is made of Hosts.
                    nullable: true
                    properties:
                      controlPlaneEndpoint:
                        description: "A load balancer or virtual address. Without a host, hostgate fills in the initial Host's address, and the\ncluster can have only one control-plane Machine. A hosted control plane brings its own."
                        nullable: true
                        properties:
                          host:
                            maxLength: 512
                            nullable: true
                            type: string
                          port:
                            description: 6443 if it is not given.
                            format: int32
                            maximum: 65535
                            minimum: 0
                            nullable: true
                            type: integer
                        type: object
                      endpointHostName:
                        description: The Host whose own address is the endpoint. It is kept for the control plane. Written by hostgate.
                        maxLength: 253
                        nullable: true
                        type: string
                      nodeCIDR:
                        description: Each Machine gets a lasting IPv4 address from this range, beside whatever DHCP gives its box.
                        maxLength: 64
                        nullable: true
                        type: string
                      tunnel:
                        description: Reach the cluster through its hosts' links to the gateway. hostgate fills in the endpoint.
                        nullable: true
                        type: boolean
                      upgrade:
                        description: "What a change of only the Kubernetes version does. `Replace`, the default, replaces each Machine and wipes its\nbox. `InPlace` upgrades each box where it stands."
                        enum:
                        - Replace
                        - InPlace
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: tunnel cannot change, since certificates name the endpoint; make a new Cluster
                      rule: (has(self.tunnel) && self.tunnel) == (has(oldSelf.tunnel) && oldSelf.tunnel)
                    - message: nodeCIDR cannot change, since Nodes have its addresses; make a new Cluster
                      rule: "(has(self.nodeCIDR) ? self.nodeCIDR : '') == (has(oldSelf.nodeCIDR) ? oldSelf.nodeCIDR : '')"
                type: object
            required:
            - template
            type: object
        title: HostgateClusterTemplate
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: hostgate
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: hostgatemachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: HostgateMachine
    plural: hostgatemachines
    singular: hostgatemachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels['cluster\.x-k8s\.io/cluster-name']
      name: Cluster
      type: string
    - jsonPath: .spec.hostName
      name: Host
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Cluster API Machine that runs on a Host.
        properties:
          spec:
            default: {}
            description: A Cluster API Machine that runs on a Host.
            properties:
              claim:
                description: hostgate's record of the claim. It is in the spec, so that it survives a move or a restore.
                nullable: true
                properties:
                  address:
                    description: The Machine's lasting address, with the length of `nodeCIDR`.
                    maxLength: 18
                    nullable: true
                    type: string
                  begun:
                    default: false
                    description: The Host has reported that it runs the data, which is therefore not sent again.
                    type: boolean
                  disk:
                    description: The only disk that the bootstrap data may go to.
                    maxLength: 64
                    type: string
                  id:
                    description: A random id, which the Host holds too.
                    maxLength: 64
                    type: string
                  machineUID:
                    default: ""
                    description: The Machine whose deletion cleans the Host. After a restore or a move, hostgate records the new one here.
                    maxLength: 64
                    type: string
                  provisioned:
                    default: false
                    description: The bootstrap has succeeded.
                    type: boolean
                required:
                - disk
                - id
                type: object
              hostName:
                description: The Host. hostgate writes its choice here, unless you have made it.
                maxLength: 253
                nullable: true
                type: string
              hostSelector:
                description: Limits the choice of a Host, and lets the Machine take an unbound one. An empty selector selects all.
                nullable: true
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements. The requirements are ANDed.
                    items:
                      description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is "key", the operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
              origin:
                description: What lets a Machine that is restored from before its claim find the box that ran it. Written by hostgate.
                nullable: true
                properties:
                  id:
                    description: Random. The id of each of its claims starts with this.
                    maxLength: 32
                    minLength: 8
                    type: string
                  uid:
                    default: ""
                    description: The UID of this object. Another one shows a restore, and none a restore from before there were origins.
                    maxLength: 64
                    type: string
                required:
                - id
                type: object
              providerID:
                description: "`hostgate://NAMESPACE/HOST`. Written by hostgate."
                maxLength: 512
                nullable: true
                type: string
            type: object
            x-kubernetes-validations:
            - message: hostName, providerID and claim cannot change once a Host is claimed; delete the Machine instead
              rule: "!has(oldSelf.claim) || (has(self.claim) && self.claim.id == oldSelf.claim.id && self.claim.disk == oldSelf.claim.disk && (self.claim.provisioned || !oldSelf.claim.provisioned) && (!has(oldSelf.claim.address) || (has(self.claim.address) && self.claim.address == oldSelf.claim.address)) && (!has(oldSelf.hostName) || (has(self.hostName) && self.hostName == oldSelf.hostName)) && (!has(oldSelf.providerID) || (has(self.providerID) && self.providerID == oldSelf.providerID)))"
          status:
            description: What hostgate last observed.
            nullable: true
            properties:
              addresses:
                description: Of a Machine's Host.
                items:
                  properties:
                    address:
                      type: string
                    type:
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      type: string
                    reason:
                      default: ""
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                nullable: true
                properties:
                  provisioned:
                    default: false
                    type: boolean
                type: object
            type: object
        title: HostgateMachine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: hostgate
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: hostgatemachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: HostgateMachineTemplate
    plural: hostgatemachinetemplates
    singular: hostgatemachinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The model of the HostgateMachines of a control plane or a MachineDeployment.
        properties:
          spec:
            default:
              template: {}
            description: The model of the HostgateMachines of a control plane or a MachineDeployment.
            properties:
              template:
                properties:
                  metadata:
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        nullable: true
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        nullable: true
                        type: object
                    type: object
                  spec:
                    default: {}
                    description: The part of a HostgateMachine's spec that is yours to write.
                    nullable: true
                    properties:
                      hostName:
                        description: The one Host to use.
                        maxLength: 253
                        nullable: true
                        type: string
                      hostSelector:
                        description: Limits the choice of a Host, and lets the Machine take an unbound one. An empty selector selects all.
                        nullable: true
                        properties:
                          matchExpressions:
                            description: matchExpressions is a list of label selector requirements. The requirements are ANDed.
                            items:
                              description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                              properties:
                                key:
                                  description: key is the label key that the selector applies to.
                                  type: string
                                operator:
                                  description: operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.
                                  type: string
                                values:
                                  description: values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is "key", the operator is "In", and the values array contains only "value". The requirements are ANDed.
                            type: object
                        type: object
                    type: object
                type: object
            required:
            - template
            type: object
        title: HostgateMachineTemplate
        type: object
    served: true
    storage: true
{{- end }}
