# A run keeps its settings in its own config.yaml.
output_subdir: null
