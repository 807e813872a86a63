# Named entities, scored by F1.
source:
  huggingface: dslim/bert-base-NER
profiles:
  - input_ids: &tokens {min: [1, 1], opt: [8, 64], max: [8, 256]}
    attention_mask: *tokens
    token_type_ids: *tokens
samples: {text: dev.conll}
surgery: [fuse_layer_norm, fuse_attention, optimize]
precision: fp16
evaluate: {text: dev.conll}
