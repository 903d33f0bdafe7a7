# This template has an input for each kind of field that the page's form knows.
apiVersion: trueup/v1
kind: Project
metadata: {name: shop}
spec:
  members: [{name: olga, role: owner}, {name: rita, role: read-only}]
---
apiVersion: trueup/v1
kind: EnvironmentTemplate
metadata:
  name: store
  project: shop
  displayName: Web store
  description: A storefront with its own database, for a demo or a load test.
spec:
  version: v1
  readme: |
    # What you get
    A **storefront** and a database. See [the runbook](https://example.com/runbook),
    and not [this](javascript:alert) or <img src=x onerror=alert(1)>.

    - It is ready in a minute.
    - Its address is in the `path` output.

    ```sh
    trueup status
    ```
  resources:
    - name: app
      provider: system
      providerOptions: {system: {kind: files}}
      repositoryOptions: {directoryPath: store}
  variables:
    - name: team
      options:
        required: true
        description: Who pays for it.
        displayMetadata: {alias: Team}
        schema: {jsonschema: {type: string, pattern: "^[a-z-]+$"}, uischema: {"ui:placeholder": checkout}}
    - name: motto
      value: Welcome
      options:
        schema: {jsonschema: {type: string}, uischema: {"ui:widget": textarea, "ui:help": It is on the front page.}}
    - name: size
      value: small
      options:
        override: {type: restricted, restrictedValues: [small, large]}
        displayMetadata: {section: Capacity, sectionDescription: What it may cost., tooltip: Large costs ten times more.}
    - name: replicas
      value: "2"
      options:
        displayMetadata: {section: Capacity}
        schema: {jsonschema: {type: integer, minimum: 1, maximum: 9, title: Replicas}}
    - name: zones
      value: '["a"]'
      valueType: json
      options:
        override: {type: restricted, restrictedValues: [a, b, c], multiSelect: true}
        displayMetadata: {section: Capacity}
    - name: level
      value: info
      options: {schema: {jsonschema: {enum: [info, debug]}, uischema: {"ui:widget": radio}}}
    - name: public
      value: "false"
      options: {description: Whether it gets an address on the internet., schema: {jsonschema: {type: boolean}}}
    - name: labels
      value: "{}"
      valueType: json
    - name: region
      value: eu
      options: {immutable: true}
    - name: tier
      value: standard
      options: {override: {type: notallowed, displayOverridden: true}}
    - name: password
      options: {sensitive: true}
    - {name: legacy, value: "no"}
