{{- if .Values.featureGates.Gateway }}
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
  name: jointokens.hostgate.dev
spec:
  group: hostgate.dev
  names:
    kind: JoinToken
    plural: jointokens
    singular: jointoken
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.host
      name: Host
      type: string
    - jsonPath: .spec.uses
      name: Uses
      type: integer
    - jsonPath: .spec.expires
      name: Expires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A token that admits hosts to its namespace, through the gateway. Its name is the token's id.
        properties:
          spec:
            description: A token that admits hosts to its namespace, through the gateway. Its name is the token's id.
            properties:
              cluster:
                description: The Cluster that its hosts are bound to.
                maxLength: 253
                nullable: true
                type: string
              existingOnly:
                description: It admits only Hosts that were made in advance.
                type: boolean
              expires:
                description: When it ends. hostgate then deletes it.
                format: date-time
                type: string
              host:
                description: A glob over the names that it admits.
                maxLength: 253
                nullable: true
                type: string
              labels:
                additionalProperties:
                  type: string
                description: The labels of its Hosts.
                type: object
              ledger:
                description: The count of its uses. Written by hostgate.
                nullable: true
                properties:
                  reserved:
                    items:
                      description: A use whose Host has yet to get its key.
                      properties:
                        host:
                          description: A namespaced object's name.
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        hostVersion:
                          description: The revision that the write of the Host depends on, unless that is a create.
                          nullable: true
                          type: string
                        key:
                          type: string
                        time:
                          format: date-time
                          type: string
                      required:
                      - host
                      - key
                      - time
                      type: object
                    type: array
                  spent:
                    description: One digest of Host and key for each use.
                    items:
                      type: string
                    type: array
                required:
                - reserved
                - spent
                type: object
              manual:
                description: Each request waits for `hostgate host approve`.
                type: boolean
              recoverOnly:
                description: It certifies only keys that Hosts hold already.
                type: boolean
              secretHash:
                description: The SHA-256 of `NAMESPACE/ID.SECRET`, in hex.
                maxLength: 64
                pattern: ^[0-9a-f]{64}$
                type: string
              tpm:
                description: Each request must prove that its key is in a TPM.
                enum:
                - pinned
                - first-use
                nullable: true
                type: string
              uses:
                description: How many hosts it admits; 0 for any number.
                format: uint32
                maximum: 1000
                minimum: 0
                type: integer
            required:
            - expires
            - secretHash
            - uses
            type: object
            x-kubernetes-validations:
            - message: the ledger cannot be dropped or lose spent uses; make a new token
              rule: "!has(oldSelf.ledger) || (has(self.ledger) && size(self.ledger.spent) >= size(oldSelf.ledger.spent))"
            - message: secretHash cannot change; make a new token
              rule: self.secretHash == oldSelf.secretHash
        required:
        - spec
        title: JoinToken
        type: object
        x-kubernetes-validations:
        - message: "the name is the token's id: six lower-case letters and digits"
          rule: self.metadata.name.matches('^[a-z0-9]{6}$')
    served: true
    storage: true
{{- end }}
