format_version: 7
env: Pendulum-v1
env_args: {}
wrappers: [{_target_: 'gymnasium.wrappers:TimeAwareObservation'}]
reset_options:
  x_init: 1.0
env_folder: null
env_package: null
env_index_arg: null
env_seed_arg: null
env_gives_cost: false
env_exclusive: false
action_repeat: 1
max_episode_steps: null
action_bounds: null
reward_weights: null
reward_clip: null
preset: auto
steps: 120
seed: 0
run_dir: outputs/td3-wrapped
init_from: null
runtime: processes
ray_address: null
device: cpu
threads: 1
compile: false
max_restarts: 20
callbacks: []
trackers: [tensorboard]
algo:
  name: td3
  lr: 0.001
  gamma: 0.98
  batch_size: 8
  hidden: [8]
  encoder: null
  updates_per_step: 1.0
  warmup_steps: 20
  activation: elu
  grids: false
  small_kernels: false
  lr_schedule: cosine
  recurrent: false
  memory_size: 64
  residual: false
  weight_decay: 0.0
  memory_lr_share: 0.3
  prev_actions: 0
  scale_rewards: false
  critic_hidden: null
  critics: 2
  tau: 0.02
  policy_delay: 2
  noise: gaussian
  noise_std: 0.2
  ou_theta: 0.15
  target_noise: 0.2
  target_noise_clip: 0.5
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
  n_step: 2
  sequence: null
  burn_in: null
  prioritized: false
  alpha: 0.6
  beta: 0.4
  her: null
  her_goals: 4
  compress: false
  load: null
  other_env: false
  demo_fraction: 0.0
explore:
  noise: white
  bonus: 0.0
  bonus_fraction: 0.75
obs:
  actor: auto
  critic: all
  normalize: true
  normalize_images: false
  normalize_flags: false
  clip: 10.0
  pixels: false
  size: 84
  camera: null
  shadows: true
  reflections: true
  multisampling: true
  frame_stack: 1
  atari: false
cost:
  limit: null
  key: cost
  rate: 15.0
agents:
  policies: {}
  identify: auto
  critic: auto
self_play:
  enabled: auto
  share: 0.25
  every: 50000
  size: 20
eval:
  enabled: true
  env: null
  env_args: {}
  task: {}
  variants:
    heavy:
      g: 15.0
  every: 10000
  episodes: 1
  envs: 10
  sample: false
  metric: eval/return
  minimize: false
  stop_at: null
  stop_at_success: null
  epsilon: 0.0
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
  episodes: 1
  caption: false
log:
  info: {}
vars: {}
offline: false
