# Over sac.yaml with preset=thorough. More updates drive a single critic's values up, which
# prediction and a shorter horizon hold back. A second critic would keep the sparse tasks from being
# learned.
algo:
  gamma: 0.98
  predict_change: true
  scale_rewards: ${algo.learn_temperature}
