# A cross-encoder that scores documents for a query.
source:
  huggingface: cross-encoder/ms-marco-MiniLM-L6-v2
profiles:
  - input_ids: &tokens {min: [1, 1], opt: [16, 128], max: [16, 512]}
    attention_mask: *tokens
    token_type_ids: *tokens
samples: {text: pairs.tsv} # with the columns query, document and label
surgery: [fuse_layer_norm, fuse_attention, optimize]
precision: fp16
evaluate: {text: pairs.tsv}
