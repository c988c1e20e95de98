# Over sac.yaml with preset=thorough. More updates drive a single critic's values up. Prediction and
# a shorter horizon score better here than a second critic, which can fail on a sparse task.
algo:
  gamma: 0.98
  predict_change: true
  scale_rewards: ${algo.learn_temperature}
