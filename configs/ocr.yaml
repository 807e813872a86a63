# PP-OCR's recogniser, as RapidOCR ships it. Its metadata has the characters, and shows how lines are prepared.
source:
  onnx: ch_PP-OCRv4_rec_infer.onnx
profiles:
  - x: {min: [1, 3, 48, 320], opt: [4, 3, 48, 320], max: [8, 3, 48, 1280]}
samples: {images: lines}
surgery: [fuse_layer_norm, fuse_attention, optimize]
precision: fp16
evaluate: {images: lines, labels: lines.csv}
