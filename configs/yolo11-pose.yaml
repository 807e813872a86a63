# Pose estimation. detection_keypoints is [B,100,17,3]: x, y and confidence.
# Export the model and put it beside this file:
#   yolo export model=yolo11n-pose.pt format=onnx
name: yolo11n-pose
source:
  onnx: yolo11n-pose.onnx
batch: {min: 1, opt: 4, max: 8}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - dynamic_batch
  - yolo_split: {layout: v8, extras: keypoints, keypoint_shape: [17, 3]}
  - nms: {score_threshold: 0.25, iou_threshold: 0.45, max_detections: 100}
  - optimize
precision: fp16
