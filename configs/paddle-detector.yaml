# A PaddleDetection model such as PP-YOLOE, with our batched NMS in place of Paddle's. Bring your own model.
name: paddle-detector
source:
  paddle:
    model: ppyoloe                 # the folder with model.json or model.pdmodel, and model.pdiparams
    cut_nms: true
    inputs:
      image: [batch, 3, 640, 640]
      scale_factor: {shape: [batch, 2], values: [0.5, 2]}
batch: {min: 1, opt: 4, max: 8}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - nms: {scores_layout: bcn, multi_label: true, score_threshold: 0.25, iou_threshold: 0.7}
  - optimize
precision: fp16
