# Does a plugin pay on each of our GPUs? Eight variants of YOLOv5 and four of MiniLM, on two GPU types.
#   trt-pipeline suite configs/nightly-fleet.yaml --ray auto
# Without --ray, a host runs the jobs for its own GPU type. The two recipes say which files to put beside them.
version: 1
name: fleet
gpus: [L4, A10G]
require_gpu: true
timeout: 45m
variants:
  fp32: {precision: fp32}
  fp16: {precision: fp16}
recipes:
  - recipe: yolov5.yaml
    set: {build.backend: tensorrt}
    variants:
      portable: {surgery.nms.method: portable}
      onnx: {surgery.nms.method: onnx}
      efficient: {surgery.nms.method: efficient}
      plugin: {surgery.nms.method: plugin}
  - recipe: minilm.yaml
    set: {build.backend: tensorrt}
    variants:
      native:
        surgery: [fuse_layer_norm, fuse_attention, optimize]
      plugin:
        surgery: [fuse_layer_norm: {target: plugin}, fuse_attention: {target: plugin}, optimize]
    gates: {plan_size: 5%}
