version: "2"
run:
  timeout: 15m
  build-tags:
    - cluster
    - vm
linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - misspell
    - unconvert
  settings:
    depguard:
      rules:
        server:
          files: ["**/internal/server/**", "!$test"]
          list-mode: lax
          deny: &internal
            - pkg: github.com/sealbox-dev/sealbox/internal
              desc: imports point down; see docs/architecture.md
          allow:
            - github.com/sealbox-dev/sealbox/internal/api
            - github.com/sealbox-dev/sealbox/internal/engine
            - github.com/sealbox-dev/sealbox/internal/environment
            - github.com/sealbox-dev/sealbox/internal/home
            - github.com/sealbox-dev/sealbox/internal/keys
            - github.com/sealbox-dev/sealbox/internal/machine
            - github.com/sealbox-dev/sealbox/internal/memory
            - github.com/sealbox-dev/sealbox/internal/mirror
            - github.com/sealbox-dev/sealbox/internal/pinned
            - github.com/sealbox-dev/sealbox/internal/problem
            - github.com/sealbox-dev/sealbox/internal/replica
            - github.com/sealbox-dev/sealbox/internal/store
            - github.com/sealbox-dev/sealbox/internal/usertext
        backup:
          files: ["**/internal/backup/**", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/durable
            - github.com/sealbox-dev/sealbox/internal/environment
            - github.com/sealbox-dev/sealbox/internal/home
            - github.com/sealbox-dev/sealbox/internal/keys
            - github.com/sealbox-dev/sealbox/internal/store
            - github.com/sealbox-dev/sealbox/internal/workspace
        mcpstdio:
          files: ["**/internal/mcpstdio/**", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/api/mcp
            - github.com/sealbox-dev/sealbox/internal/usertext
        mcptools:
          files: ["**/internal/mcptools/**", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/tools
            - github.com/sealbox-dev/sealbox/internal/usertext
        # It looks tokens up for the doors.
        api:
          files: ["**/internal/api/*.go", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/engine
            - github.com/sealbox-dev/sealbox/internal/jsonstream
            - github.com/sealbox-dev/sealbox/internal/keys
            - github.com/sealbox-dev/sealbox/internal/memory
            - github.com/sealbox-dev/sealbox/internal/store$
            - github.com/sealbox-dev/sealbox/internal/usertext
        # Doors translate: they reach neither the store nor a box, nor each other.
        doors:
          files: ["**/internal/api/*/*.go", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/api$
            - github.com/sealbox-dev/sealbox/internal/api/door
            - github.com/sealbox-dev/sealbox/internal/api/ports
            - github.com/sealbox-dev/sealbox/internal/channel
            - github.com/sealbox-dev/sealbox/internal/egress
            - github.com/sealbox-dev/sealbox/internal/engine
            - github.com/sealbox-dev/sealbox/internal/grading
            - github.com/sealbox-dev/sealbox/internal/guest
            - github.com/sealbox-dev/sealbox/internal/ids
            - github.com/sealbox-dev/sealbox/internal/jsonstream
            - github.com/sealbox-dev/sealbox/internal/limits
            - github.com/sealbox-dev/sealbox/internal/memory
            - github.com/sealbox-dev/sealbox/internal/problem
            - github.com/sealbox-dev/sealbox/internal/sandbox
            - github.com/sealbox-dev/sealbox/internal/usertext
            - github.com/sealbox-dev/sealbox/internal/workspace
        tools:
          files: ["**/internal/conformance/**", "**/internal/envbuild/**", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/box
            - github.com/sealbox-dev/sealbox/internal/channel
            - github.com/sealbox-dev/sealbox/internal/durable
            - github.com/sealbox-dev/sealbox/internal/egress
            - github.com/sealbox-dev/sealbox/internal/engine
            - github.com/sealbox-dev/sealbox/internal/environment
            - github.com/sealbox-dev/sealbox/internal/guest
            - github.com/sealbox-dev/sealbox/internal/mirror
            - github.com/sealbox-dev/sealbox/internal/store
            - github.com/sealbox-dev/sealbox/internal/testkit
            - github.com/sealbox-dev/sealbox/internal/workspace
        grading:
          files: ["**/internal/grading/**", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/box$
            - github.com/sealbox-dev/sealbox/internal/engine
            - github.com/sealbox-dev/sealbox/internal/guest
            - github.com/sealbox-dev/sealbox/internal/limits
            - github.com/sealbox-dev/sealbox/internal/memory
            - github.com/sealbox-dev/sealbox/internal/problem
        engine:
          files: ["**/internal/engine/**", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/admission
            - github.com/sealbox-dev/sealbox/internal/box$
            - github.com/sealbox-dev/sealbox/internal/channel
            - github.com/sealbox-dev/sealbox/internal/egress
            - github.com/sealbox-dev/sealbox/internal/environment
            - github.com/sealbox-dev/sealbox/internal/guest
            - github.com/sealbox-dev/sealbox/internal/ids
            - github.com/sealbox-dev/sealbox/internal/inside/runner/javascript
            - github.com/sealbox-dev/sealbox/internal/ledger
            - github.com/sealbox-dev/sealbox/internal/limits
            - github.com/sealbox-dev/sealbox/internal/machine
            - github.com/sealbox-dev/sealbox/internal/memory
            - github.com/sealbox-dev/sealbox/internal/mirror
            - github.com/sealbox-dev/sealbox/internal/policy
            - github.com/sealbox-dev/sealbox/internal/pool
            - github.com/sealbox-dev/sealbox/internal/problem
            - github.com/sealbox-dev/sealbox/internal/sandbox
            - github.com/sealbox-dev/sealbox/internal/store$
            - github.com/sealbox-dev/sealbox/internal/tools
            - github.com/sealbox-dev/sealbox/internal/workspace
        sandbox:
          files: ["**/internal/sandbox/**", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/admission
            - github.com/sealbox-dev/sealbox/internal/box$
            - github.com/sealbox-dev/sealbox/internal/egress
            - github.com/sealbox-dev/sealbox/internal/guest
            - github.com/sealbox-dev/sealbox/internal/ids
            - github.com/sealbox-dev/sealbox/internal/ledger
            - github.com/sealbox-dev/sealbox/internal/limits
            - github.com/sealbox-dev/sealbox/internal/memory
            - github.com/sealbox-dev/sealbox/internal/policy
            - github.com/sealbox-dev/sealbox/internal/pool
            - github.com/sealbox-dev/sealbox/internal/problem
            - github.com/sealbox-dev/sealbox/internal/store$
            - github.com/sealbox-dev/sealbox/internal/workspace
        # The engine's parts know nothing of each other.
        parts:
          files: ["**/internal/admission/**", "**/internal/ledger/**", "**/internal/limits/**", "**/internal/pool/**", "**/internal/problem/**", "**/internal/tools/**", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/box$
            - github.com/sealbox-dev/sealbox/internal/environment
            - github.com/sealbox-dev/sealbox/internal/guest
            - github.com/sealbox-dev/sealbox/internal/ids
            - github.com/sealbox-dev/sealbox/internal/jsonstream
            - github.com/sealbox-dev/sealbox/internal/memory
            - github.com/sealbox-dev/sealbox/internal/problem
            - github.com/sealbox-dev/sealbox/internal/store$
            - github.com/sealbox-dev/sealbox/internal/workspace
        box:
          files: ["**/internal/box/**", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/box
            - github.com/sealbox-dev/sealbox/internal/cgroup
            - github.com/sealbox-dev/sealbox/internal/channel
            - github.com/sealbox-dev/sealbox/internal/environment
            - github.com/sealbox-dev/sealbox/internal/guest
            - github.com/sealbox-dev/sealbox/internal/inside
            - github.com/sealbox-dev/sealbox/internal/kube
            - github.com/sealbox-dev/sealbox/internal/pinned
            - github.com/sealbox-dev/sealbox/internal/reexec
            - github.com/sealbox-dev/sealbox/internal/timerslack
            - github.com/sealbox-dev/sealbox/internal/workspace
        mirror:
          files: ["**/internal/mirror/**", "!$test"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/channel
            - github.com/sealbox-dev/sealbox/internal/egress
        foundations:
          files: ["**/internal/{cgroup,durable,duration,egress,environment,guest,home,ids,jsonstream,keys,kube,memory,pinned,policy,reexec,replica,store,timerslack,usertext,workspace}/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          deny: *internal
          allow:
            - github.com/sealbox-dev/sealbox/internal/channel
            - github.com/sealbox-dev/sealbox/internal/durable
            - github.com/sealbox-dev/sealbox/internal/duration
            - github.com/sealbox-dev/sealbox/internal/kube
            - github.com/sealbox-dev/sealbox/internal/memory
            - github.com/sealbox-dev/sealbox/internal/pinned
            - github.com/sealbox-dev/sealbox/internal/reexec
            - github.com/sealbox-dev/sealbox/internal/store$
            - github.com/sealbox-dev/sealbox/internal/usertext
            - github.com/sealbox-dev/sealbox/internal/workspace
        # What runs in a box stays small enough to read.
        inside:
          files: ["**/internal/inside/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - golang.org/x/sys
            - google.golang.org/protobuf
            - github.com/sealbox-dev/sealbox/internal/cgroup
            - github.com/sealbox-dev/sealbox/internal/channel
            - github.com/sealbox-dev/sealbox/internal/inside
            - github.com/sealbox-dev/sealbox/internal/timerslack
            - github.com/sealbox-dev/sealbox/internal/workspace
        channel:
          files: ["**/internal/channel/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - google.golang.org/protobuf
        # A verifier takes on no dependency.
        public:
          files: ["**/client/**", "**/receipt/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/sealbox-dev/sealbox/receipt
    misspell:
      ignore-rules:
        - rela # of ELF
  exclusions:
    presets:
      - std-error-handling
    paths:
      - node_modules
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
