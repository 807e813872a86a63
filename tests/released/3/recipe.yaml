version: 1
name: released
source: {onnx: model.onnx}
profiles:
  - input_ids: &tokens {min: [1, 2], opt: [2, 6], max: [4, 8]}
    attention_mask: *tokens
samples: {npz: samples.npz}
surgery:
  - pool: {mode: mean, normalize: true}
precision: fp16
build: {backend: rtx, gpus: [sm_89]}
