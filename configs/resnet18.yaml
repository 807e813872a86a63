# An ImageNet classifier from timm, taking RGB images scaled to [0, 1]. Needs torch, onnxscript and timm.
name: resnet18
source:
  timm: timm/resnet18.a1_in1k
batch: {min: 1, opt: 4, max: 8}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - normalize_input: {mean: imagenet, std: imagenet}
  - optimize
precision: fp16
