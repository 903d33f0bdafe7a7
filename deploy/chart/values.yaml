image:
  # Required. A released chart names the image of its release.
  repository: ""
  # Default: the chart's appVersion. A digest beats it.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The config file, apart from `state` and `listen`. `source.url` is required.
# It goes into a ConfigMap, so name secrets here and never write them here.
config: {}

# Names of Secrets in the release's namespace. Each key becomes the file /run/secrets/NAME/KEY.
secrets: []

# More arguments for `trueup serve`, such as --observe.
args: []
# As in a container.
env: []
volumeMounts: []
# As in a pod.
volumes: []
initContainers: []

# What trueup may do in this cluster. Whoever can merge to the repository can do the same.
rbac:
  # Where it may deploy. They must exist. Leave out its own: there, it could read its credentials.
  namespaces: []
  # What it may do in each.
  rules:
    - apiGroups: [""]
      resources: [configmaps, persistentvolumeclaims, secrets, serviceaccounts, services]
      verbs: &manage [get, list, watch, create, patch, update, delete]
    - {apiGroups: [apps], resources: [daemonsets, deployments, statefulsets], verbs: *manage}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: *manage}
    - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: *manage}
    - {apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies], verbs: *manage}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *manage}
    # To say why a rollout failed.
    - {apiGroups: [""], resources: [events, pods], verbs: [list]}
    - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Added to those, such as for custom kinds.
  extraRules: []
  # What it may do in the whole cluster.
  clusterRules: []
  # Lets it read the Namespace kube-system, whose UID tells this cluster from any other. Decide before the first sync.
  identifyCluster: true

# For `kubernetes` agents in `config`, which run programs as Jobs. Their `image` and `helperImage` default to trueup's.
jobs:
  # Where trueup may make Jobs. They must exist. With any, the chart also sets `config.gateway`, which the Jobs call.
  namespaces: []
  # A Secret with tls.crt, tls.key and ca.crt, for NAME-gateway.NAMESPACE.svc. Without it, trueup makes a certificate.
  tlsSecret: ""

serviceAccount:
  create: true
  # Default: the release's.
  name: ""
  annotations: {}
  # Turn it off if trueup never acts on this cluster.
  mountToken: true

# The volume at /var/lib/trueup. Its claim outlives `helm uninstall`.
persistence:
  size: 10Gi
  storageClass: ""
  # ReadWriteOncePod is safer, where the driver has it.
  accessMode: ReadWriteOnce
  existingClaim: ""

# Runs `sleep` in the daemon's place, to restore a backup. It needs the full image.
maintenance: false

service:
  type: ClusterIP
  port: 7070
  annotations: {}

# Made if it has a host.
ingress:
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

# trueup gives OpenTofu 60 seconds to save its state, and then has to seal it.
terminationGracePeriodSeconds: 180

# No memory limit: reaching one kills OpenTofu in mid-apply, and its plugins decide how much it needs.
resources:
  requests: {cpu: 100m, memory: 256Mi}

# On OpenShift, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
