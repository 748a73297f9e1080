# What real schemas have, and names and text that must never become code.
apiVersion: v1
kind: Namespace
metadata: {name: passed-over}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ferries.awkward.example.com}
spec:
  group: awkward.example.com
  scope: Namespaced
  names: {kind: Ferry, plural: ferries, shortNames: [fy]}
  versions:
  - name: v1beta1
    served: true
    storage: false
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: "Ends a docstring: \"\"\"\nraise SystemExit('ran')\n\"\"\" \\N{x} \0 \u2028 \\"
        required: [spec]
        properties:
          name: {type: string}
          to_dict: {type: string}
          spec:
            type: object
            required: [from, seats]
            oneOf: [{required: [port]}, {required: [hostIP]}]
            properties:
              from: {type: string, enum: [Dover, "'); import os #"]}
              seats: {type: integer, default: 4}
              port: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
              hostIP: {type: string}
              hostIp: {type: string}
              host_ip: {type: string}
              list: {type: array, items: {type: string, nullable: true}}
              str: {type: string, default: "__import__('os')", description: "\""}
              msgspec: {type: boolean}
              2nd: {type: number}
              "a = 1; b": {type: string}
              größe: {type: string, format: byte}
              "-": {type: string, format: date-time}
              __init__: {x-kubernetes-preserve-unknown-fields: true}
              decks:
                type: object
                additionalProperties:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties: {class: {type: string}}
              cargo: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ferryspecs.awkward.example.com}
spec:
  group: awkward.example.com
  scope: Cluster
  names: {kind: FerrySpec, plural: ferryspecs}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
