format_version: 3
env: rlrun/BitFlip-v0
env_args:
  bits: 4
env_folder: null
action_repeat: 1
max_episode_steps: null
action_bounds: null
reward_weights: null
reward_clip: null
preset: auto
steps: 120
seed: 0
run_dir: outputs/dqn-her
init_from: null
runtime: processes
ray_address: null
device: cpu
threads: 1
compile: false
max_restarts: 20
algo:
  name: dqn
  lr: 0.002
  gamma: 0.9
  batch_size: 8
  hidden: [8]
  encoder: null
  updates_per_step: 0.25
  warmup_steps: 20
  residual: false
  weight_decay: 0.0
  anneal_lr: true
  max_grad_norm: 10.0
  double: true
  dueling: true
  target_every: 100
  tau: 1.0
  epsilon: 0.1
  epsilon_fraction: 0.1
  heads: true
  head_target: max
actors:
  count: 1
  envs: 1
  steps: 10
  lag: 1
  vectorize: false
  reset_every: 5000
  timeout: 120.0
replay:
  capacity: 1000000
  n_step: 1
  prioritized: false
  alpha: 0.6
  beta: 0.4
  her: future
  her_goals: 4
  compress: false
  load: null
obs:
  normalize: true
  clip: 10.0
  pixels: false
  size: 84
  camera: null
  frame_stack: 1
  atari: false
eval:
  every: 10000
  episodes: 1
  envs: 10
  stop_at: null
  stop_at_success: null
  max_steps: 20
checkpoint:
  every: 60
  seconds: 300.0
  keep: 2
gif:
  enabled: false
  every: 100000
  width: 320
  seconds: 10.0
vars: {}
