# Build and bench. docs/docker.md has the settings.
#
#   mkdir -p out
#   RECIPE=yolov5.yaml USER_ID=$(id -u):$(id -g) docker compose -f docker/compose.yaml run --rm build-and-bench
name: trt-pipeline

x-common: &common
  user: ${USER_ID:-10001}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: [HF_TOKEN]
  volumes:
    # The host's folders must exist: Docker would make them as root, and the container could not write to them.
    - type: bind
      source: ${RECIPES:-../configs}
      target: /recipes
      read_only: true
      bind: {create_host_path: false}
    # Bundles go to /work/out/<name>. They are swapped in by renaming, so one cannot be the mount point itself.
    - type: bind
      source: ${OUT:-../out}
      target: /work/out
      bind: {create_host_path: false}
    - cache:/cache

x-gpu: &gpu
  <<: *common
  image: trt-pipeline:gpu
  build:
    context: ..
    dockerfile: docker/Dockerfile.gpu
    args:
      BASE: ${NGC_IMAGE:-nvcr.io/nvidia/tensorrt:26.07-py3}
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            device_ids: ["${GPU:-0}"]
            capabilities: [gpu]

services:
  build-and-bench:
    <<: *gpu
    command: [run, "/recipes/${RECIPE:-yolov5.yaml}", --require-gpu]

  # Takes a bundle that `build-cpu` or another host left in the output folder.
  rebuild-and-bench:
    <<: *gpu
    profiles: [rebuild]
    command: [rebuild, "out/${BUNDLE:-yolov5n}", --set, build.backend=tensorrt, --require-gpu]

  build-cpu:
    <<: *common
    profiles: [cpu]
    image: trt-pipeline:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile.cpu
    command: [run, "/recipes/${RECIPE:-yolov5.yaml}"]

volumes:
  cache:
