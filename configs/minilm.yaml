# A sentence encoder, straight from Hugging Face, with a dynamic batch and a dynamic length.
name: minilm
source:
  onnx: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
profiles:
  - input_ids: &tokens {min: [1, 1], opt: [8, 64], max: [16, 256]}
    attention_mask: *tokens
    token_type_ids: *tokens
samples:
  text: sentences.txt # one to a line, like those that the engine will see
surgery:
  - optimize
precision: fp16
check:
  tolerance: {relative: 0.01, cosine: 0.999}
