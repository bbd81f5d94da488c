version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=github.com/gavel/gavel
  - local: [go, tool, protoc-gen-connect-go]
    out: .
    opt:
      - module=github.com/gavel/gavel
      - simple
