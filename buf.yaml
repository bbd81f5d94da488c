version: v2
modules:
  - path: api
  - path: internal
lint:
  use:
    - STANDARD
breaking:
  use:
    - FILE
