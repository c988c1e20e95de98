# Over every other preset, for simulators whose steps are dear.
algo:
  updates_per_step: 4
