# YOLOv8 or YOLO11, for any batch up to 8 and any size from 320 to 1280 that is a multiple of 32.
# Export the model and put it beside this file:
#   yolo export model=yolov8n.pt format=onnx dynamic=True
name: yolov8n
source:
  onnx: yolov8n.onnx
profiles:
  - images: {min: [1, 3, 320, 320], opt: [4, 3, 640, 640], max: [8, 3, 1280, 1280]}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - yolo_split: {layout: v8}
  - nms: {method: auto, score_threshold: 0.25, iou_threshold: 0.7, max_detections: 300}
  - optimize
precision: fp16
