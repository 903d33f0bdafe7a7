# A config file to start from. docs/configuration.md lists every key.
source:
  url: https://git.example.com/acme/config.git
  token: {file: /etc/trueup/git-token}
forge:
  type: gitea
connections:
  default:
    kubernetes: {kubeconfig: /etc/trueup/kubeconfig}
state: /var/lib/trueup/state
listen: 127.0.0.1:7070
