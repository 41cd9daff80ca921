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
    clusterctl.cluster.x-k8s.io: ""
  name: hosts.hostgate.dev
spec:
  group: hostgate.dev
  names:
    kind: Host
    plural: hosts
    singular: host
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.plan.role
      name: Role
      type: string
    - jsonPath: .spec.plan.version
      name: Version
      type: string
    - jsonPath: .status.report.plan.version
      name: Running
      type: string
    - jsonPath: .spec.machine.name
      name: Machine
      type: string
    - jsonPath: .status.report.receivedAt
      name: Reported
      type: date
    - jsonPath: .status.report.serial
      name: Serial
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A machine in its namespace's capacity pool.
        properties:
          spec:
            description: A machine in its namespace's capacity pool.
            properties:
              cleanup:
                description: The order to clean the machine. Nothing else makes an agent do so.
                nullable: true
                properties:
                  hasRun:
                    description: A box has reported that it ran this, so one that finds nothing to undo is not that box.
                    type: boolean
                  id:
                    description: The id of the Machine to undo, or with `plan` a random one. The agent obeys each id once.
                    maxLength: 64
                    type: string
                  plan:
                    description: The hash of the plan to undo.
                    maxLength: 128
                    nullable: true
                    type: string
                required:
                - id
                type: object
              clusterName:
                description: The Cluster in this namespace that the Host belongs to. Without it, the Host can be claimed.
                maxLength: 253
                nullable: true
                type: string
              failedBootstraps:
                description: How many Machines in a row have failed to bootstrap here. Each doubles the pause before a retry.
                format: uint32
                minimum: 0
                nullable: true
                type: integer
              identity:
                description: Who may report as this Host. Written by hostgate.
                nullable: true
                properties:
                  current:
                    description: The key in use.
                    nullable: true
                    properties:
                      certificates:
                        default: []
                        items:
                          description: An approved request and, once it is signed, its certificate.
                          properties:
                            authority:
                              description: The name of the gateway's CA, if that has signed it.
                              nullable: true
                              type: string
                            credentialID:
                              nullable: true
                              type: string
                            notAfter:
                              format: date-time
                              nullable: true
                              type: string
                            requestUID:
                              type: string
                          required:
                          - requestUID
                          type: object
                        type: array
                      fingerprint:
                        description: The SHA-256 of the DER SubjectPublicKeyInfo, in hex.
                        type: string
                      tpm:
                        description: The id of the TPM that the key is proved to be in.
                        nullable: true
                        type: string
                    required:
                    - fingerprint
                    type: object
                  joinedAt:
                    description: When the token admitted it.
                    format: date-time
                    nullable: true
                    type: string
                  pending:
                    description: The key of a renewal that has not reported yet.
                    nullable: true
                    properties:
                      certificates:
                        default: []
                        items:
                          description: An approved request and, once it is signed, its certificate.
                          properties:
                            authority:
                              description: The name of the gateway's CA, if that has signed it.
                              nullable: true
                              type: string
                            credentialID:
                              nullable: true
                              type: string
                            notAfter:
                              format: date-time
                              nullable: true
                              type: string
                            requestUID:
                              type: string
                          required:
                          - requestUID
                          type: object
                        type: array
                      fingerprint:
                        description: The SHA-256 of the DER SubjectPublicKeyInfo, in hex.
                        type: string
                      tpm:
                        description: The id of the TPM that the key is proved to be in.
                        nullable: true
                        type: string
                    required:
                    - fingerprint
                    type: object
                  recoveryTokenID:
                    description: The last other token that asked for a certificate for a held key, as a host does to recover.
                    nullable: true
                    type: string
                  tokenID:
                    default: ""
                    description: The public part of the token that admitted the host.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              logRequest:
                description: Asks the agent for the end of a log. `hostgate host logs` writes this, and removes it.
                nullable: true
                properties:
                  id:
                    maxLength: 64
                    type: string
                  lines:
                    format: uint32
                    minimum: 0
                    type: integer
                  recipient:
                    description: The public key that the answer is sealed to. Only the command that asks has the other half.
                    maxLength: 256
                    type: string
                  unit:
                    description: The systemd unit whose journal is wanted. Without one, it is the output of the bootstrap, or of `upgrade`.
                    maxLength: 255
                    nullable: true
                    type: string
                  until:
                    description: After this, the request is not answered.
                    format: date-time
                    type: string
                  upgrade:
                    description: The output of the last command of an upgrade, or of a renewal of certificates, is wanted.
                    nullable: true
                    type: boolean
                required:
                - id
                - lines
                - recipient
                - until
                type: object
              machine:
                description: The Machine that has claimed this Host. Written by hostgate.
                nullable: true
                properties:
                  disk:
                    description: The disk that the bootstrap data may go to. Once it is set, the Host needs cleaning.
                    maxLength: 64
                    nullable: true
                    type: string
                  fromPool:
                    description: The Host was unbound when it was claimed, and will be again once it is clean.
                    type: boolean
                  id:
                    description: A random id, which the HostgateMachine holds too. Unlike a UID, it survives a restore.
                    maxLength: 64
                    type: string
                  name:
                    description: The name of the HostgateMachine.
                    maxLength: 253
                    type: string
                required:
                - id
                - name
                type: object
              plan:
                description: What a Host is to become. The agent hands it to its provisioner once for each `hash`.
                nullable: true
                properties:
                  clusterName:
                    description: The name of the Cluster that the plan was made for.
                    maxLength: 253
                    nullable: true
                    type: string
                  clusterUID:
                    description: The UID that the Cluster had then. A restore does not change it.
                    maxLength: 253
                    type: string
                  hash:
                    description: A digest of the UID, the role and the version.
                    maxLength: 128
                    type: string
                  role:
                    description: The Host's part in the Cluster.
                    enum:
                    - initial
                    - member
                    type: string
                  version:
                    description: The Kubernetes version, if the Cluster names one.
                    maxLength: 256
                    nullable: true
                    type: string
                required:
                - clusterUID
                - hash
                - role
                type: object
                x-kubernetes-map-type: atomic
              planContext:
                description: What the host must know of its Cluster, which it cannot read, to carry out its plan. Written by hostgate.
                nullable: true
                properties:
                  controlPlaneEndpoint:
                    description: The address of a cluster's API.
                    nullable: true
                    properties:
                      host:
                        description: A name or an IP address.
                        type: string
                      port:
                        description: The TCP port.
                        format: int32
                        maximum: 65535
                        minimum: 0
                        type: integer
                    required:
                    - host
                    - port
                    type: object
                  hasSecret:
                    description: The Cluster has a secret, which the agent waits for before it runs its provisioner.
                    type: boolean
                  initialAddress:
                    description: The main address of the initial Host.
                    nullable: true
                    type: string
                  podCIDRs:
                    items:
                      type: string
                    type: array
                  serviceCIDRs:
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-map-type: atomic
              resetAt:
                description: The time of `hostgate host reset`. Requests made up to that second are denied. Written by hostgate.
                format: date-time
                nullable: true
                type: string
              revoked:
                description: "Bans the name: no certificate reports for it, and no token joins as it."
                nullable: true
                type: boolean
              selectedBy:
                description: The Cluster whose selector bound the Host. Until it has a plan, it can go back to the pool. Written by hostgate.
                maxLength: 253
                nullable: true
                type: string
              tpm:
                description: What `hostgate tpm-id` prints on the machine. Only keys that are proved to be in that TPM get certificates.
                maxLength: 64
                nullable: true
                pattern: ^[0-9a-f]{64}$
                type: string
              unboundFrom:
                description: The hash of the plan that the box had at `hostgate host unbind`, and may still report. Written by hostgate.
                maxLength: 128
                nullable: true
                type: string
              unschedulable:
                description: Keeps the Host from being counted or claimed, and lets an upgrade pass it by.
                nullable: true
                type: boolean
              unverifiedVersion:
                description: Only the box vouches for the version in its plan, so no other Host is given it. Written by hostgate.
                nullable: true
                type: boolean
              update:
                description: Has the agent replace itself with the gateway's binary. `hostgate host update` writes this.
                nullable: true
                properties:
                  digest:
                    description: The SHA-256 of the binary, in hex. The agent fetches it from its gateway, and from nowhere else.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  id:
                    description: Random. A binary that was rolled back is tried again only under a new one.
                    maxLength: 64
                    type: string
                required:
                - digest
                - id
                type: object
            type: object
            x-kubernetes-validations:
            - message: clusterName cannot change while the Host has a plan, since its machine may run that Cluster; wipe the machine, then run `hostgate host unbind`
              rule: "!has(oldSelf.plan) || (has(self.clusterName) ? has(oldSelf.clusterName) && self.clusterName == oldSelf.clusterName : !has(oldSelf.clusterName)) || (!has(self.clusterName) && !has(self.plan)) || (has(self.clusterName) && has(oldSelf.plan.clusterName) && self.clusterName == oldSelf.plan.clusterName)"
            - message: clusterName cannot change while the Host has a Machine; delete that Machine, or if it is gone, run `hostgate host clean`
              rule: "!has(oldSelf.machine) || !has(self.machine) || (has(self.clusterName) ? has(oldSelf.clusterName) && self.clusterName == oldSelf.clusterName : !has(oldSelf.clusterName))"
          status:
            description: What the host and hostgate last observed.
            nullable: true
            properties:
              bootstrap:
                description: The bootstrap data of the Machine with this id, until the agent has taken it. Written by hostgate.
                nullable: true
                properties:
                  ciphertext:
                    description: In base64.
                    type: string
                  id:
                    description: The id of what it is for.
                    type: string
                  kubernetesVersion:
                    description: The Machine's own.
                    nullable: true
                    type: string
                  network:
                    default: {}
                    description: A Cluster's addresses. They never go through a proxy, and a cleaning takes them off the box.
                    properties:
                      cidrs:
                        description: Of its Pods and Services.
                        items:
                          type: string
                        type: array
                      endpointHost:
                        description: The name or address of its API.
                        nullable: true
                        type: string
                    type: object
                  recipient:
                    description: The sealing key that it was sealed to.
                    type: string
                  site:
                    description: A Machine's part in a site with a tunnel or with lasting addresses.
                    nullable: true
                    properties:
                      address:
                        description: The Machine's lasting address, with the length of `nodeCIDR`.
                        nullable: true
                        type: string
                      tunnel:
                        nullable: true
                        properties:
                          apiServerPort:
                            description: Where each control-plane box's API server listens.
                            format: uint16
                            maximum: 65535
                            minimum: 0
                            type: integer
                          isControlPlane:
                            type: boolean
                          name:
                            description: The endpoint's name.
                            type: string
                        required:
                        - apiServerPort
                        - isControlPlane
                        - name
                        type: object
                    type: object
                required:
                - ciphertext
                - id
                - recipient
                type: object
              clonedAt:
                description: When one of those last reported again, which shows that two boxes have this identity. Written by hostgate.
                format: date-time
                nullable: true
                type: string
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
              controlPlanes:
                description: The addresses of the control-plane boxes of a site with a tunnel. Written by hostgate.
                items:
                  type: string
                type: array
              displacedAgents:
                description: The agent processes whose reports another has lately replaced. Written by hostgate.
                items:
                  description: An agent that has restarted, or that runs on in a copy of the box.
                  properties:
                    key:
                      description: The start of its sealing key, which each process makes anew.
                      type: string
                    time:
                      format: date-time
                      type: string
                  required:
                  - key
                  - time
                  type: object
                type: array
              handover:
                description: Where the agent may turn once this API server no longer accepts it. Written by `hostgate host handover`.
                nullable: true
                properties:
                  expires:
                    description: When its token ends.
                    format: date-time
                    type: string
                  id:
                    description: A random id, which the agent reports once it has stored the handover.
                    type: string
                  isMove:
                    default: false
                    description: It leads to another cluster, and not to a new address or CA of this one.
                    type: boolean
                  sealed:
                    description: The server, its CAs, the namespace and the token, until the agent has taken them.
                    nullable: true
                    properties:
                      ciphertext:
                        description: In base64.
                        type: string
                      id:
                        description: The id of what it is for.
                        type: string
                      recipient:
                        description: The sealing key that it was sealed to.
                        type: string
                    required:
                    - ciphertext
                    - id
                    - recipient
                    type: object
                  server:
                    description: The other server's address.
                    type: string
                required:
                - expires
                - id
                - server
                type: object
              lastDenial:
                description: The last certificate request for this name that hostgate denied.
                nullable: true
                properties:
                  message:
                    type: string
                  reason:
                    type: string
                  request:
                    description: The name of the CertificateSigningRequest.
                    type: string
                  time:
                    format: date-time
                    type: string
                required:
                - message
                - reason
                - request
                - time
                type: object
              machineExpectedUntil:
                description: A Machine may soon claim this Host, so until then its agent reports more often.
                format: date-time
                nullable: true
                type: string
              planSecret:
                description: The secret of the Cluster with this UID, while the agent needs it. Written by hostgate.
                nullable: true
                properties:
                  ciphertext:
                    description: In base64.
                    type: string
                  id:
                    description: The id of what it is for.
                    type: string
                  recipient:
                    description: The sealing key that it was sealed to.
                    type: string
                required:
                - ciphertext
                - id
                - recipient
                type: object
              planSecretError:
                description: Why the agent cannot have that secret. Written by hostgate.
                nullable: true
                type: string
              report:
                description: The host's last word. Only `receivedAt` and `credentialID`, which hostgate stamps, are trusted.
                nullable: true
                properties:
                  addresses:
                    items:
                      maxLength: 253
                      type: string
                    maxItems: 32
                    nullable: true
                    type: array
                  agent:
                    description: The part of a report that counts only as the host itself last sent it. Admission undoes anyone else's edit.
                    nullable: true
                    properties:
                      apiServerError:
                        description: What is wrong with the API server of a control-plane box behind a tunnel.
                        maxLength: 256
                        nullable: true
                        type: string
                      attemptedPlan:
                        description: The hash of the plan that the provisioner was last given.
                        maxLength: 128
                        nullable: true
                        type: string
                      binary:
                        description: The agent's own program.
                        nullable: true
                        properties:
                          digest:
                            description: Its SHA-256, in hex.
                            maxLength: 64
                            type: string
                          refusal:
                            description: Why it takes no order to update itself.
                            maxLength: 256
                            nullable: true
                            type: string
                          update:
                            description: How far the agent is with the Host's order.
                            nullable: true
                            properties:
                              id:
                                description: That of the order.
                                maxLength: 64
                                type: string
                              message:
                                maxLength: 1024
                                nullable: true
                                type: string
                              state:
                                maxLength: 64
                                type: string
                            required:
                            - id
                            - state
                            type: object
                        required:
                        - digest
                        type: object
                      cleaned:
                        description: The id of the Host's cleanup order, once nothing of what it names is left or will ever run.
                        maxLength: 64
                        nullable: true
                        type: string
                      cleans:
                        default: false
                        description: The agent was started with `--cleanup`, and so can undo a plan.
                        type: boolean
                      cleanupError:
                        description: Why the last try to clean failed.
                        maxLength: 1024
                        nullable: true
                        type: string
                      disk:
                        description: A random id of the state folder.
                        maxLength: 64
                        nullable: true
                        type: string
                      findings:
                        description: What would keep this box from being a Node. Only an agent that is free for a Machine looks.
                        items:
                          description: Something on the box that a Node cannot live with.
                          properties:
                            message:
                              description: What was found, and its fix.
                              maxLength: 512
                              type: string
                            reason:
                              description: As `hostgate node check` names it. Only `ForeignKubernetes` keeps a Machine away.
                              maxLength: 64
                              type: string
                            severity:
                              description: "`Blocking`, `Warning`, or `Mendable` by `hostgate node prepare`."
                              maxLength: 64
                              nullable: true
                              type: string
                          required:
                          - message
                          - reason
                          type: object
                        maxItems: 16
                        type: array
                      foundNothing:
                        default: false
                        description: Nothing that this order names had run here.
                        type: boolean
                      handover:
                        description: The id of the handover that the agent has stored, and would follow.
                        maxLength: 64
                        nullable: true
                        type: string
                      intervalSeconds:
                        description: How often it reports, unless it runs only once.
                        format: uint32
                        minimum: 0
                        nullable: true
                        type: integer
                      isLinked:
                        description: It keeps a link to the gateway, and so reports only when something has changed.
                        type: boolean
                      lastRunFailed:
                        default: false
                        description: The last bootstrap failed, even if the machine has been cleaned since.
                        type: boolean
                      lastingAddress:
                        description: The lasting address of the run, with the length of its range.
                        maxLength: 18
                        nullable: true
                        type: string
                      log:
                        description: The answer to the Host's `logRequest`.
                        nullable: true
                        properties:
                          ciphertext:
                            description: Sealed, in base64.
                            maxLength: 40000
                            nullable: true
                            type: string
                          error:
                            description: Why there is none.
                            maxLength: 1024
                            nullable: true
                            type: string
                          id:
                            description: That of the request.
                            maxLength: 64
                            type: string
                        required:
                        - id
                        type: object
                      mainAddress:
                        description: The source address of the default route.
                        maxLength: 64
                        nullable: true
                        type: string
                      needsSecret:
                        default: false
                        description: The agent has a plan to apply, and needs the Cluster's secret for it.
                        type: boolean
                      noProvisioner:
                        default: false
                        description: The agent has no provisioner and no plan to adopt, so it applies none.
                        type: boolean
                      node:
                        description: Only a box that kubeadm has made a Node reports this.
                        nullable: true
                        properties:
                          certificates:
                            description: Those of a control-plane box, without the CAs.
                            nullable: true
                            properties:
                              error:
                                description: Why the last renewal failed.
                                maxLength: 1024
                                nullable: true
                                type: string
                              notAfter:
                                description: The earliest end.
                                format: date-time
                                type: string
                              overdueAt:
                                description: Halfway between the time at which the agent renews them, and their end.
                                format: date-time
                                type: string
                            required:
                            - notAfter
                            - overdueAt
                            type: object
                          takesPods:
                            default: false
                            description: Nobody has tainted or cordoned the Node.
                            type: boolean
                          upgrade:
                            description: How far the box is with the last order that it took.
                            nullable: true
                            properties:
                              cause:
                                description: Why the box goes back, or has gone back, to the old version.
                                maxLength: 1024
                                nullable: true
                                type: string
                              error:
                                description: Why the step has failed, and is being tried again.
                                maxLength: 1024
                                nullable: true
                                type: string
                              id:
                                description: That of the order.
                                maxLength: 64
                                type: string
                              step:
                                maxLength: 64
                                type: string
                              version:
                                maxLength: 64
                                type: string
                            required:
                            - id
                            - step
                            - version
                            type: object
                        type: object
                      onlyNotedPlans:
                        default: false
                        description: An agent of 0.1.0 recorded plans as applied for want of a provisioner. Nothing was done for them.
                        type: boolean
                      run:
                        description: The bootstrap that the machine has begun, until it is cleaned.
                        nullable: true
                        properties:
                          id:
                            description: The id of its Machine.
                            maxLength: 64
                            type: string
                          message:
                            description: Why it failed.
                            maxLength: 1024
                            nullable: true
                            type: string
                          phase:
                            enum:
                            - Running
                            - Succeeded
                            - Failed
                            type: string
                        required:
                        - id
                        - phase
                        type: object
                      runsBootstrap:
                        default: false
                        description: The agent was started with `--run-bootstrap`.
                        type: boolean
                      runsSites:
                        description: The box can run the service that `tunnel` and `nodeCIDR` need.
                        type: boolean
                      sealingKey:
                        description: The public half of the key that this agent process opens sealed data with, in base64.
                        maxLength: 256
                        nullable: true
                        type: string
                      time:
                        description: Not read. A replica of 0.1.0 ignores a report without it, so the schema keeps it through an upgrade.
                        maxLength: 64
                        nullable: true
                        type: string
                    type: object
                  agentVersion:
                    maxLength: 64
                    nullable: true
                    type: string
                  appliedPlan:
                    description: The hash of the last plan that the host applied.
                    maxLength: 128
                    nullable: true
                    type: string
                  architecture:
                    maxLength: 64
                    nullable: true
                    type: string
                  cpus:
                    format: int64
                    nullable: true
                    type: integer
                  credentialID:
                    description: The credential that sent the report.
                    nullable: true
                    type: string
                  hostname:
                    maxLength: 256
                    nullable: true
                    type: string
                  memoryBytes:
                    format: int64
                    nullable: true
                    type: integer
                  model:
                    maxLength: 256
                    nullable: true
                    type: string
                  os:
                    maxLength: 256
                    nullable: true
                    type: string
                  plan:
                    description: That plan, whole, unless the box has stored only its hash.
                    nullable: true
                    properties:
                      clusterName:
                        description: The name of the Cluster that the plan was made for.
                        maxLength: 253
                        nullable: true
                        type: string
                      clusterUID:
                        description: The UID that the Cluster had then. A restore does not change it.
                        maxLength: 253
                        type: string
                      hash:
                        description: A digest of the UID, the role and the version.
                        maxLength: 128
                        type: string
                      role:
                        description: The Host's part in the Cluster.
                        enum:
                        - initial
                        - member
                        type: string
                      version:
                        description: The Kubernetes version, if the Cluster names one.
                        maxLength: 256
                        nullable: true
                        type: string
                    required:
                    - clusterUID
                    - hash
                    - role
                    type: object
                    x-kubernetes-map-type: atomic
                  planError:
                    description: Why the provisioner failed on the present plan, or why the agent cannot write its state folder.
                    maxLength: 1024
                    nullable: true
                    type: string
                  receivedAt:
                    description: When hostgate admitted the report.
                    format: date-time
                    nullable: true
                    type: string
                  serial:
                    description: The serial number, as the firmware has it.
                    maxLength: 256
                    nullable: true
                    type: string
                  time:
                    description: The host's own clock, in RFC 3339.
                    format: date-time
                    maxLength: 64
                    nullable: true
                    type: string
                  vendor:
                    maxLength: 256
                    nullable: true
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              upgrade:
                description: The order to upgrade the box's Kubernetes. It stays until the box has answered it. Written by hostgate.
                nullable: true
                properties:
                  cancelled:
                    description: The version is no longer wanted. A box that has begun to change still goes on to the end.
                    type: boolean
                  drain:
                    description: Another Node can take this one's Pods.
                    type: boolean
                  id:
                    description: Random. An upgrade that was rolled back is tried again only under a new one.
                    maxLength: 64
                    type: string
                  machine:
                    description: The id of the Machine's claim.
                    maxLength: 64
                    type: string
                  version:
                    maxLength: 64
                    type: string
                required:
                - cancelled
                - drain
                - id
                - machine
                - version
                type: object
            type: object
        title: HostSchema
        type: object
    selectableFields:
    - jsonPath: .spec.clusterName
    served: true
    storage: true
    subresources:
      status: {}
