# Sentence embeddings, pooled and normalised as sentence-transformers does it.
# Needs torch, onnxscript and transformers.
name: sentence-encoder
source:
  huggingface: sentence-transformers/all-MiniLM-L6-v2
profiles:
  - input_ids: &tokens {min: [1, 1], opt: [8, 64], max: [16, 256]}
    attention_mask: *tokens
    token_type_ids: *tokens
samples:
  text: sentences.txt # one to a line, like those that the engine will see
surgery:
  - pool
  - optimize
precision: fp16
