"""Saves Keras models in both formats, and a SavedModel that ends in CombinedNMS."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(0)

image = keras.Input((16, 16, 3), name="image")
x = layers.BatchNormalization()(layers.Conv2D(16, 4, strides=4)(image))
x = layers.LayerNormalization()(layers.Reshape((16, 16))(x))
x = x + layers.MultiHeadAttention(2, 8)(x, x)
x = layers.Dropout(0.5)(layers.Dense(16, activation="gelu")(x))
classifier = keras.Model(image, layers.Dense(5, name="logits")(layers.GlobalAveragePooling1D()(x)))
classifier.save("classifier.keras")
images = np.random.default_rng(0).random((4, 16, 16, 3), np.float32)
np.savez("classifier.npz", image=images, logits=classifier(images).numpy())

tokens, extra = keras.Input((None,), dtype="int32", name="tokens"), keras.Input((4,), name="extra")
pooled = layers.GlobalAveragePooling1D()(layers.Embedding(50, 4)(tokens))
outputs = [layers.Add(name="sum")([pooled, extra]), layers.Multiply(name="product")([pooled, extra])]
keras.Model([tokens, extra], outputs).save("pair.h5")


class Detector(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(tf.random.stateless_normal([8, 15], [0, 0]))

    @tf.function(input_signature=[tf.TensorSpec([None, 40, 8], name="features")])
    def detect(self, features):
        rows = tf.sigmoid((features - 0.5) @ self.weights)
        corners = tf.reshape(rows[..., :12], [-1, 40, 3, 4])
        boxes = tf.concat([corners[..., :2] / 2, corners[..., 2:] / 2 + 0.5], -1)
        found = tf.image.combined_non_max_suppression(boxes, rows[..., 12:], 5, 12, 0.5, 0.3)
        return {"boxes": found[0], "scores": found[1], "classes": found[2] + 1, "count": found[3]}

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="x")])
    def exotic(self, x):
        return {"y": tf.math.digamma(x + 1, name="digamma"), "z": x * 2}


detector = Detector()
tf.saved_model.save(detector, "detector", signatures={"serving_default": detector.detect, "exotic": detector.exotic})
