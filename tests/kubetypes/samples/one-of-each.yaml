# With what a sandbox holds anyway, this gives an object of nearly every kind that can be stored.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: each}, data: {a: ""}, binaryData: {b: AP8=, c: ""}}
- {apiVersion: v1, kind: Secret, metadata: {name: each}, stringData: {a: b}, immutable: false}
- {apiVersion: v1, kind: Endpoints, metadata: {name: each}, subsets: [{addresses: [{ip: 10.0.0.9}], ports: [{port: 1}]}]}
- {apiVersion: v1, kind: Event, metadata: {name: each}, involvedObject: {kind: Node, name: none, namespace: NAMESPACE}, reason: Made}
- {apiVersion: v1, kind: LimitRange, metadata: {name: each}, spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 1.5Gi}}]}}
- {apiVersion: v1, kind: ResourceQuota, metadata: {name: each}, spec: {hard: {services.nodeports: 0}}}
- {apiVersion: v1, kind: Service, metadata: {name: each}, spec: {selector: {has: no-pod}, ports: [{name: a, port: 80, targetPort: web}, {name: b, port: 81}]}}
- {apiVersion: v1, kind: PersistentVolume, metadata: {name: NAMESPACE}, spec: {capacity: {storage: 1Ki}, accessModes: [ReadOnlyMany], storageClassName: none, hostPath: {path: /none}}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: each}
  spec: &claim {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
- apiVersion: v1
  kind: PodTemplate
  metadata: {name: each}
  template: &template
    metadata: {labels: {app: each}}
    spec: &pod
      nodeSelector: {has: no-node}
      volumes: [{name: scratch, emptyDir: {}}]
      containers:
      - name: main
        image: none
        ports: [{containerPort: 80}]
        resources: {requests: {cpu: 0.5}}
        readinessProbe: {httpGet: {port: 80}}
        env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
- {apiVersion: v1, kind: Pod, metadata: {name: each}, spec: *pod}
- {apiVersion: v1, kind: ReplicationController, metadata: {name: each}, spec: {replicas: 0, template: *template}}
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: each}, spec: {replicas: 0, selector: &selector {matchLabels: {app: each}}, template: *template}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: each}, spec: {selector: *selector, template: *template}}
- {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: each}, spec: {replicas: 0, selector: *selector, template: *template}}
- {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: each}, spec: {replicas: 0, selector: *selector, template: *template, volumeClaimTemplates: [{metadata: {name: data}, spec: *claim}]}}
- {apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: each}, revision: 0, data: {any: [thing, null]}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: each}, spec: &job {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: main, image: none}]}}}}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: each}, spec: {suspend: true, schedule: "@yearly", jobTemplate: {spec: *job}}}
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: each}, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: none}}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: each}, spec: {maxUnavailable: 0, selector: {}}}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: each}, addressType: IPv4}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: each}, spec: {podSelector: {}, ingress: [{}, {from: [{podSelector: {}}]}]}}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: each}, spec: {defaultBackend: {service: {name: each, port: {number: 80}}}}}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: NAMESPACE}, spec: {controller: example.com/none}}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: NAMESPACE}, handler: none}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: each}}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: NAMESPACE}, provisioner: example.com/none}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: NAMESPACE}, spec: {}}
- {apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: NAMESPACE}, spec: {drivers: []}}
- {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: each}, storageClassName: none, capacity: 1Ti}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: NAMESPACE}, spec: {attacher: none, nodeName: none, source: {persistentVolumeName: none}}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: NAMESPACE}, webhooks: &hooks [{name: no.rules.example.com, clientConfig: {service: {namespace: none, name: none}}, sideEffects: None, admissionReviewVersions: [v1]}]}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: NAMESPACE}, webhooks: *hooks}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: NAMESPACE}, spec: {matchConstraints: {resourceRules: [{apiGroups: [none], apiVersions: [v1], resources: [none], operations: [CREATE]}]}, validations: [{expression: "true"}]}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: NAMESPACE}, spec: {policyName: NAMESPACE, validationActions: [Warn]}}
