image:
  # Build it from the Containerfile, and push it to your registry.
  repository: millrace
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

kind: Deployment  # or DaemonSet
replicas: 2

# Listeners, pools and any top-level setting but those that the chart makes: status_listen,
# admin_socket, watch_config, shutdown_delay, drain_timeout and steering. It is a template. Pods reload
# it without a restart.
config: |
  listeners = {
    main = { bind = ":8080"; pool = "main"; };
  };
  pools = {
    main = { backends = "k8s:{{ .Release.Namespace }}/backend:80"; };
  };

# Secrets in the release's namespace, by name. Pods take up a renewal without a restart.
tls:
  # Each is in /etc/tls/server/NAME, so `tls = { cert_dir = "/etc/tls/server"; };` serves them all.
  serverSecrets: []
  # Each is in /etc/tls/other/NAME: authorities, revocation lists, and certificates for backends.
  otherSecrets: []

# One for each listener. `containerPort` is the one that it binds; `hostPort` is optional.
ports:
  - { name: main, port: 80, containerPort: 8080 }
statusPort: 9100

service:
  type: ClusterIP
  annotations: {}
  externalTrafficPolicy: ""  # Local keeps the clients' addresses

discovery:
  # Where `k8s:` backends may be. Each gets a Role to list and watch EndpointSlices, and to get
  # Services.
  ownNamespace: true
  otherNamespaces: []

# The grace period is their sum, and five seconds.
shutdownDelaySeconds: 5
drainTimeoutSeconds: 25

seccomp:
  # Run under millrace's own profile, which allows io_uring. An installer puts it on every node. That
  # needs a hostPath volume, so it goes in a namespace where Pod Security allows one.
  enabled: false
  installerNamespace: kube-system
  kubeletRoot: /var/lib/kubelet

# Spread connections over workers by load. The pods then run as root with CAP_BPF alone, which the Pod
# Security levels baseline and restricted refuse.
bpfSteering: false

# Have the kernel carry sessions that last: false, true, or "auto", which falls back on a node before
# Linux 6.6. The pods then run as root with CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON, which baseline and
# restricted refuse. It applies to every listener, unless `config` has `defaults` of its own: then set
# fast_path there.
fastPath: false

# The CPU limit sets the number of workers.
resources:
  requests: { cpu: 250m, memory: 64Mi }
  limits: { cpu: "2", memory: 512Mi }

disruptionBudget:
  enabled: true
  maxUnavailable: 1

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 70

topologySpreadKeys: [topology.kubernetes.io/zone, kubernetes.io/hostname]

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
env: []
volumes: []
volumeMounts: []
