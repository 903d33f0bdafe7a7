# The config file of `trueup demo`. Its forge and its registry are stand-ins, which end with the demo.
source: {url: origin.git, interval: 500ms}
state: state
forge: {type: gitea, url: "http://STAND_INS", repository: demo/shop, token: {file: forge-token}}
repositories:
  "oci://STAND_INS": {plainHttp: true}
updates: {interval: 2s}
access:
  tokens:
    demo: {file: token, role: admin}
