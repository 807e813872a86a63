# A semantic segmenter whose engine gives one byte for each pixel.
source:
  onnx: segmenter.onnx
batch: {min: 1, opt: 4, max: 8}
class_names: [background, road, person] # or a file with one to a line
samples: {images: photos, resize: stretch, mean: imagenet, std: imagenet}
surgery: [argmax, optimize]
precision: fp16
evaluate: {images: photos, labels: masks} # an indexed PNG for each photo
