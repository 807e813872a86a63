# DETR from the hub, with the same four outputs as a YOLO model after nms. Exporting needs PyTorch and transformers.
name: detr-resnet-50
source:
  huggingface: facebook/detr-resnet-50
batch: {min: 1, opt: 2, max: 4}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - fuse_attention
  # For RT-DETR, use activation: sigmoid.
  - top_detections: {activation: softmax, image_size: input, score_threshold: 0.5, max_detections: 100}
  - optimize
precision: fp16
