version: 1
name: released
source: {onnx: model.onnx}
batch: 2
samples: {npz: samples.npz}
surgery:
  - yolo_split: {layout: v5}
  - nms: {max_detections: 4, max_candidates: 8}
precision: fp16
build: {backend: rtx, gpus: [sm_89]}
