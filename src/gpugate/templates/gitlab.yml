# gpugate on GitLab CI. Only the job `gate` decides: it always runs and judges the whole plan, so a GPU job that was
# skipped, cancelled or never picked up is red. Turn on "Pipelines must succeed" for merge requests.

variables:
  # Where pip finds gpugate: a git URL with a commit (git+https://HOST/gpugate.git@COMMIT), or the path of a wheel.
  # Never the bare name, which anyone could register on a package index.
  GPUGATE_SOURCE: ""
  POLICY: "" # a [policy.NAME] of the config; with none, every gate is required

workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

stages: [host, device, gate]

.gpugate:
  image: python:3.12
  interruptible: true
  variables:
    GIT_DEPTH: "0"
    GPUGATE_CACHE: $CI_PROJECT_DIR/.gpugate/cache
  before_script:
    # Add here what your suites import, unless a container brings it.
    - |
      python3 -m venv .gpugate/venv
      .gpugate/venv/bin/pip install "${GPUGATE_SOURCE:?set it at the top of this file}"
      export PATH="$PWD/.gpugate/venv/bin:$PATH"
    # The policy is read from the target branch. The label names a commit, so a later push needs a new one.
    - |
      BASE="" ACCEPT=""
      if [ -n "${CI_MERGE_REQUEST_TARGET_BRANCH_NAME:-}" ]; then
        BASE="origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
        git fetch origin "+refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME:refs/remotes/$BASE"
        label="accept-narrowed-${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}"
        case ",${CI_MERGE_REQUEST_LABELS:-}," in
          *",$label,"*) ACCEPT=yes ;;
          *) echo "To accept a narrowed plan, add the label $label and run a new pipeline." ;;
        esac
      fi

host:
  extends: .gpugate
  stage: host
  allow_failure: true
  script:
    - >-
      gpugate run --no-device --results ".gpugate/results/$CI_JOB_ID"
      ${POLICY:+--policy "$POLICY"} ${BASE:+--policy-from "$BASE"} ${ACCEPT:+--accept-narrowed}
  artifacts:
    when: always
    expire_in: 1 week
    paths: [.gpugate/results/$CI_JOB_ID, .gpugate/cache]

device:
  extends: .gpugate
  stage: device
  # Register the GPU runner for this project alone. A fork's pipeline then reaches it only when a maintainer runs that
  # pipeline here.
  tags: [gpu]
  rules:
    - if: $CI_MERGE_REQUEST_PROJECT_ID && $CI_MERGE_REQUEST_PROJECT_ID != $CI_PROJECT_ID
      when: never
    - when: on_success
  parallel: 2
  timeout: 3 hours
  allow_failure: true
  script:
    - >-
      gpugate run --device --shard "${CI_NODE_INDEX:-1}/${CI_NODE_TOTAL:-1}" --results ".gpugate/results/$CI_JOB_ID"
      ${POLICY:+--policy "$POLICY"} ${BASE:+--policy-from "$BASE"} ${ACCEPT:+--accept-narrowed}
  artifacts:
    when: always
    expire_in: 1 week
    paths: [.gpugate/results/$CI_JOB_ID]

gate:
  extends: .gpugate
  stage: gate
  when: always
  script:
    - gpugate plan --results .gpugate/results/plan > /dev/null
    - >-
      gpugate status .gpugate/results --results gate-results
      ${POLICY:+--policy "$POLICY"} ${BASE:+--policy-from "$BASE"} ${ACCEPT:+--accept-narrowed}
  artifacts:
    when: always
    expose_as: Gate report
    paths: [gate-results/]
    reports:
      junit: gate-results/junit.xml
