format_version: 2
env: Pendulum-v1
env_args: {}
env_folder: null
action_repeat: 1
max_episode_steps: null
action_bounds: null
reward_weights: null
reward_clip: null
preset: auto
steps: 120
seed: 0
run_dir: outputs/sac
init_from: null
runtime: processes
ray_address: null
device: cpu
threads: 1
compile: false
max_restarts: 20
algo:
  name: sac
  lr: 0.003
  gamma: 0.98
  batch_size: 8
  hidden: [8]
  encoder: null
  updates_per_step: 1.0
  warmup_steps: 20
  residual: false
  weight_decay: 0.0
  anneal_lr: false
  critic_hidden: null
  critics: 2
  tau: 0.02
  temperature: 0.2
  learn_temperature: true
  target_entropy: -1.0
actors:
  count: 1
  envs: 1
  steps: 10
  lag: 1
  timeout: 120.0
replay:
  capacity: 1000000
  n_step: 2
  prioritized: false
  alpha: 0.6
  beta: 0.4
  her: null
  her_goals: 4
  compress: false
  load: null
obs:
  normalize: true
  clip: 10.0
  pixels: false
  size: 84
  camera: null
  frame_stack: 2
  atari: false
eval:
  every: 10000
  episodes: 1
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
