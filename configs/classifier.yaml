# A classifier from the hub in INT8, with its top-1 before and after. Needs torch, onnxscript and timm.
name: mobilenetv3
source:
  timm: timm/mobilenetv3_small_100.lamb_in1k
batch: {min: 1, opt: 4, max: 8}
samples:
  images: calibration # 64 or more photos like those that the engine will see
evaluate:
  images: val # a folder of photos for each class
  classes: classes.txt # the folders' names in the model's order, one to a line
surgery:
  - optimize
precision: int8
