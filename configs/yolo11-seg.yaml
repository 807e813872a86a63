# Instance segmentation. detection_masks is [B,100,h,w], at a quarter of the input's size. For YOLOv5-seg, set layout: v5.
# Export the model and put it beside this file:
#   yolo export model=yolo11n-seg.pt format=onnx
name: yolo11n-seg
source:
  onnx: yolo11n-seg.onnx
batch: {min: 1, opt: 4, max: 8}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - dynamic_batch
  - yolo_split: {layout: v8, extras: masks}
  - nms: {score_threshold: 0.25, iou_threshold: 0.45, max_detections: 100}
  - optimize
precision: fp16
