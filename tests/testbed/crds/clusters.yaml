# A stand-in for Cluster API's CRD, with the fields whose schema matters to hostgate.
# For an API server with only v1beta1, the testbed drops the second version.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  scope: Namespaced
  names: {kind: Cluster, plural: clusters}
  versions:
    - name: v1beta1
      served: true
      storage: false
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: &spec
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                paused: {type: boolean}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                v1beta2: &conditions
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    conditions:
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [type]
                      items:
                        type: object
                        required: [type, status, reason, message, lastTransitionTime]
                        properties:
                          type: {type: string}
                          status: {type: string}
                          reason: {type: string}
                          message: {type: string}
                          observedGeneration: {type: integer}
                          lastTransitionTime: {type: string, format: date-time}
    - name: v1beta2
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: *spec
            status: *conditions
