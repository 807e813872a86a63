# A text encoder from its transformers checkpoint. Needs torch, onnxscript and transformers.
name: sentence-encoder
source:
  huggingface:
    model: sentence-transformers/all-MiniLM-L6-v2
    outputs: [last_hidden_state]
profiles:
  - input_ids: &tokens {min: [1, 1], opt: [8, 64], max: [16, 256]}
    attention_mask: *tokens
    token_type_ids: *tokens
precision: fp16
