# A small language model with a key-value cache: one profile for a prompt, and one for each later token.
source:
  huggingface: {model: distilbert/distilgpt2, cache: true}
state: {"past_key_values.*": "present.*"}
profiles:
  - "*_ids": &prompt {min: [1, 1], opt: [1, 64], max: [1, 256]}
    attention_mask: *prompt
    "past_key_values.*": [1, 12, 0, 64]
  - "*_ids": [1, 1]
    attention_mask: {min: [1, 2], opt: [1, 129], max: [1, 512]}
    "past_key_values.*": {min: [1, 12, 1, 64], opt: [1, 12, 128, 64], max: [1, 12, 511, 64]}
samples: {text: prompts.txt}
surgery: [fuse_layer_norm, fuse_attention, optimize]
precision: fp16
evaluate: {text: prompts.txt}
