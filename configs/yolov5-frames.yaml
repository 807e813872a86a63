# YOLOv5 from a camera's 1080p BGR frames to boxes in the frame's pixels. Export it as yolov5.yaml says.
name: yolov5n-frames
source:
  onnx: yolov5n.onnx
batch: {min: 1, opt: 4, max: 8}
samples:
  images: photos # of any size
  resize: letterbox # what the engine does to a frame
surgery:
  - yolo_split: {layout: v5}
  - nms: {method: auto, score_threshold: 0.25, iou_threshold: 0.45, max_detections: 100}
  - resize_input: {frame: [1080, 1920], channel_order: bgr, size: [640, 640]}
  - optimize
precision: fp16
