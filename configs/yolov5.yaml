# YOLOv5 with NMS inside the engine. Export the model with a dynamic batch and put it beside this file:
#   python export.py --weights yolov5n.pt --include onnx --dynamic
# For a model exported at a fixed batch, put dynamic_batch first under surgery.
name: yolov5n
source:
  onnx: yolov5n.onnx
profiles:
  - images: {min: [1, 3, 640, 640], opt: [4, 3, 640, 640], max: [8, 3, 640, 640]}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - yolo_split: {layout: v5}
  - nms: {method: auto, score_threshold: 0.25, iou_threshold: 0.45, max_detections: 100}
  - optimize
precision: fp16
