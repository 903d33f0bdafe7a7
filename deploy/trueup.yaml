# An operator's file to start from. docs/configuration.md lists every key.
source:
  url: https://git.example.com/acme/config.git
  token: {file: /etc/trueup/git-token}
forge:
  type: gitea
  url: https://git.example.com
  repository: acme/config
connections:
  default:
    kubernetes: {kubeconfig: /etc/trueup/kubeconfig}
state: /var/lib/trueup/state
listen: 127.0.0.1:7070
