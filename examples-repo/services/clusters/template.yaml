name: standard
description: What every team's cluster starts from.
members:
  - {accessType: read-only, groupPrincipalId: "github_team://1234"}
templateRevisions:
  - name: v1
    default: true
    clusterConfig:
      enableNetworkPolicy: true
      rkeConfig:
        kubernetesVersion: 1.30.x
        network: {plugin: canal}
        privateRegistries:
          - {url: registry.example.com, user: clusters, password: $(secret.registry_password)$}
        services:
          etcd:
            backupConfig: {enabled: true, intervalHours: 6, retention: 12}
    questions:
      - {variable: rkeConfig.kubernetesVersion, type: string, required: true}
      - {variable: rkeConfig.services.etcd.backupConfig.retention, type: int, default: "12"}
