# One classifier in FP16, INT8 and FP8, in one table of accuracy and size. Needs torch, onnxscript and timm.
#   trt-pipeline suite configs/nightly-precisions.yaml
# classifier.yaml says which photos to put beside it.
version: 1
name: precisions
timeout: 30m
variants:
  fp16: {precision: fp16}
  int8: {precision: int8}
  fp8: {precision: fp8}
recipes:
  - recipe: classifier.yaml
