# YOLO26 or YOLOv10, whose [B,K,6] rows need no NMS. Export the model and put it beside this file:
#   yolo export model=yolo26n.pt format=onnx
name: yolo26n
source:
  onnx: yolo26n.onnx
batch: {min: 1, opt: 4, max: 8}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - dynamic_batch
  - top_detections: {score_threshold: 0.25, max_detections: 100}
  - optimize
precision: fp16
