# MobileViT-S with FusedLayerNorm and FusedAttention nodes. Building it needs the plugin library, and so nvcc and
# the TensorRT headers. "--until check" needs neither. mobilevit_native.yaml is the same model without plugins.
name: mobilevit_plugin
source:
  timm: {model: mobilevit_s}
batch: {min: 1, opt: 8, max: 32}
samples:
  images: photos # a folder of pictures like those that the engine will see
surgery:
  - fuse_layer_norm: {target: plugin, expect: 21}
  - fuse_attention: {target: plugin, expect: 9}
  - optimize
precision: fp16
