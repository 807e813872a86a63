# A semantic segmenter whose engine gives one byte for each pixel.
source:
  onnx: segmenter.onnx
batch: {min: 1, opt: 4, max: 8}
class_names: classes.txt
samples: {images: photos, resize: stretch, mean: imagenet, std: imagenet}
surgery: [argmax, optimize]
precision: fp16
evaluate: {images: photos, labels: masks} # an indexed PNG for each photo
