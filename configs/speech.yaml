# Speech recognition with CTC. The model has no mask for padding, so it takes one clip at a time, of up to 15 seconds.
source:
  huggingface: facebook/wav2vec2-base-960h
profiles:
  - input_values: {min: [1, 8000], opt: [1, 112000], max: [1, 240000]}
samples: {audio: clips}
surgery: [fuse_layer_norm, fuse_attention, optimize]
precision: fp16
evaluate: {audio: clips, labels: transcripts.csv}
