# A small detector of circles, squares and triangles, with YOLOv5's head and one transformer block.
name: demo
source:
  onnx: shapes.onnx
batch: {min: 1, opt: 4, max: 8}
samples:
  images: samples
surgery:
  - fuse_layer_norm: {target: native, expect: 2}
  - fuse_attention: {target: native, expect: 1}
  - yolo_split: {layout: v5}
  - nms: {score_threshold: 0.25, iou_threshold: 0.45, max_detections: 20}
  - optimize
precision: fp16
