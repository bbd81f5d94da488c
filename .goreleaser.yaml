# What a release holds. "goreleaser release --snapshot --clean" builds it in dist/, and publishes nothing.
# It needs Go, Maven and Java 17. With ONLY_LINUX_AMD64 set, it leaves out the other platforms.
version: 2
project_name: gavel

snapshot:
  version_template: 0.2.0

before:
  hooks:
    - deploy/package/prepare.sh

builds:
  - &build
    id: linux-amd64
    main: ./cmd/gavel
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: [-s -w]
    targets: [linux_amd64]
    hooks:
      # Not earlier, since dist/ must be empty until the builds begin.
      post: sh -c 'cp out/package/*.jar dist/'
  - <<: *build
    id: others
    targets: [linux_arm64, darwin_amd64, darwin_arm64]
    hooks: {}
    skip: '{{ isEnvSet "ONLY_LINUX_AMD64" }}'

archives:
  - wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - docs/*
      - deploy/gavel.service
      - {src: out/package/completions/*, dst: completions}

nfpms:
  - formats: [deb]
    description: Exactly-once output for batch jobs, through the death of a driver or a server
    maintainer: Gavel's developers
    license: Apache-2.0
    section: utils
    dependencies: [passwd]
    scripts:
      postinstall: deploy/package/postinstall.sh
      preremove: deploy/package/preremove.sh
    contents:
      - {src: out/package/gavel.service, dst: /usr/lib/systemd/system/gavel.service}
      - {src: out/package/completions/gavel.bash, dst: /usr/share/bash-completion/completions/gavel}
      - {src: out/package/completions/gavel.zsh, dst: /usr/share/zsh/vendor-completions/_gavel}
      - {src: out/package/completions/gavel.fish, dst: /usr/share/fish/vendor_completions.d/gavel.fish}
      - {src: LICENSE, dst: /usr/share/doc/gavel/copyright}
      - {src: README.md, dst: /usr/share/doc/gavel/README.md}
      - {src: docs/, dst: /usr/share/doc/gavel/docs}

checksum:
  name_template: SHA256SUMS
  extra_files:
    - glob: dist/*.jar

changelog:
  disable: true
release:
  disable: true
