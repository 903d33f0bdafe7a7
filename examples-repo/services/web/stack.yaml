heat_template_version: 2015-10-15
description: The shop's load balancer and its name.

parameters:
  domain:
    type: string
    constraints:
      - allowed_pattern: "[a-z0-9.-]+"
        description: Use a lower-case domain name.
  port:
    type: number
    default: 80

resources:
  balancer:
    type: Rackspace::Cloud::LoadBalancer
    properties:
      name: {get_param: domain}
      port: {get_param: port}
      protocol: HTTP
      algorithm: ROUND_ROBIN
      errorPage: {get_file: sorry.html}
      nodes:
        - {addresses: [10.176.0.10], port: 8080}
      virtualIps:
        - {type: PUBLIC, ipVersion: IPV4}
  zone:
    type: Rackspace::Cloud::DNS
    properties:
      name: {get_param: domain}
      emailAddress: platform@example.com
      records:
        - {name: {get_param: domain}, type: A, data: {get_attr: [balancer, PublicIp]}}

outputs:
  url:
    value:
      list_join: ["", ["http://", {get_param: domain}]]
