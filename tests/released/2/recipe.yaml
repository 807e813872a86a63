version: 1
name: released
source: {onnx: model.onnx}
batch: 3
class_names: [red, green, blue]
samples: {images: photos, resize: stretch, antialias: false}
surgery:
  - resize_input: {frame: [24, 32], channel_order: bgr}
precision: int8
evaluate: {images: photos, max_drop: 0.01}
build: {backend: rtx, gpus: [sm_89]}
