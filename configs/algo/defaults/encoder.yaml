# Over all presets when algo.encoder is set: a user's encoder expects images in [-0.5, 0.5].
obs:
  normalize_images: false
