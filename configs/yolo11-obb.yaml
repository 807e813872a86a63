# Rotated boxes. Each of detection_boxes is to be turned about its centre by detection_angles, in radians.
# Export the model and put it beside this file:
#   yolo export model=yolo11n-obb.pt format=onnx
name: yolo11n-obb
source:
  onnx: yolo11n-obb.onnx
batch: {min: 1, opt: 4, max: 8}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - dynamic_batch
  - yolo_split: {layout: v8, extras: angles}
  - nms: {score_threshold: 0.25, iou_threshold: 0.45, max_detections: 100}
  - optimize
precision: fp16
