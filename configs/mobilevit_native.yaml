# MobileViT-S with its norms and attention blocks in the form that TensorRT fuses itself. It needs no plugin library.
# mobilevit_plugin.yaml is the same model with our kernels: build both, and compare them on your GPU.
name: mobilevit_native
source:
  timm: {model: mobilevit_s}
batch: {min: 1, opt: 8, max: 32}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - fuse_layer_norm: {target: native, expect: 21}
  - fuse_attention: {target: native, expect: 9}
  - optimize
precision: fp16
