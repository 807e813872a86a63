# Copy this to .github/workflows/nightly.yml in the repository that holds your recipes and nightly.yaml.
# It needs a self-hosted runner with a GPU and trt-pipeline. Let the suite keep its state outside the checkout:
#   require_gpu: true
#   baselines: ~/trt-pipeline/baselines
#   history: ~/trt-pipeline/history.jsonl
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      promote:
        description: Make each job that passes its own baseline
        type: boolean
        default: false
      accept:
        description: A job to promote even if it regressed, such as yolov5/*
        type: string

permissions:
  contents: read

# Two runs on one GPU would time each other.
concurrency:
  group: nightly

jobs:
  suite:
    runs-on: [self-hosted, linux]
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Run the suite
        env:
          PROMOTE: ${{ inputs.promote }}
          ACCEPT: ${{ inputs.accept }}
        run: |
          options=()
          if [ "$PROMOTE" = true ]; then options+=(--promote); fi
          if [ -n "$ACCEPT" ]; then options+=(--accept "$ACCEPT"); fi
          trt-pipeline suite nightly.yaml -o out/nightly "${options[@]}"
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('out/nightly/summary.md') != '' }}
        run: cat out/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: nightly
          path: |
            out/nightly/**/report.html
            out/nightly/**/manifest.json
            out/nightly/junit.xml
            out/nightly/logs
