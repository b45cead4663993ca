"""The probe for TensorFlow 2: it traces eager ops, and guards each call of a `tf.function`."""
