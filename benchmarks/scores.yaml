# The tables of scores.py. A row's settings, and its change if any, are overrides of `rlrun train`.
returns:
  cartpole-ppo:
    settings: env=CartPole-v1 algo=ppo steps=1e5
    published: 500
  cartpole-dqn:
    settings: env=CartPole-v1 algo=dqn steps=1e5
    published: 500
  pendulum-sac:
    settings: env=Pendulum-v1 algo=sac steps=2e4 eval.every=2e3
    published: −157
  pendulum-td3:
    settings: env=Pendulum-v1 algo=td3 steps=2e4 eval.every=2e3
    published: −152
  pendulum-ddpg:
    settings: env=Pendulum-v1 algo=ddpg steps=2e4 eval.every=2e3
    published: −152
  acrobot-dqn:
    settings: env=Acrobot-v1 algo=dqn steps=1e5
    published: −77
  lunarlander-ppo:
    settings: env=LunarLander-v3 algo=ppo steps=1e6
    published: 242 (v2)
  hopper-ppo:
    settings: env=Hopper-v5 algo=ppo steps=1e6
    published: 2,383 (v4)
  swingup-sac:
    settings: env=dmc/cartpole-swingup algo=sac steps=5e4 eval.every=5e3 eval.episodes=2
    published: SAC 853, SimBa 869
  walker-sac:
    settings: env=dmc/walker-walk algo=sac steps=5e4 eval.every=5e3 eval.episodes=2
    published: SAC 783, SimBa 951

dmc:
  walker-run:
    settings: env=dmc/walker-run algo=sac steps=5e4 eval.every=5e3 eval.episodes=2
    published: SAC 261, SimBa 517, SimbaV2 693
  cheetah-run:
    settings: env=dmc/cheetah-run algo=sac steps=5e4 eval.every=5e3 eval.episodes=2
    published: SAC 329, SimBa 559, SimbaV2 602
  quadruped-run:
    settings: env=dmc/quadruped-run algo=sac steps=5e4 eval.every=5e3 eval.episodes=2
    published: SAC 103, SimBa 572, SimbaV2 813
  finger-turn_hard:
    settings: env=dmc/finger-turn_hard algo=sac steps=5e4 eval.every=5e3 eval.episodes=2
    published: SAC 266, SimBa 403, SimbaV2 533
  reacher-hard:
    settings: env=dmc/reacher-hard algo=sac steps=5e4 eval.every=5e3 eval.episodes=2
    published: SAC 605, SimBa 939, SimbaV2 890
  pendulum-swingup:
    settings: env=dmc/pendulum-swingup algo=sac steps=5e4 eval.every=5e3 eval.episodes=2
    published: SAC 328, SimBa 575, SimbaV2 826

bodies:
  dog-stand:
    settings: env=dmc/dog-stand algo=sac steps=5e4 eval.every=1e4 eval.episodes=1
    published: –

mujoco:
  halfcheetah:
    settings: env=HalfCheetah-v5 algo=sac steps=1e5 eval.episodes=2
    published: SAC 6,156, SimbaV2 7,328
  hopper:
    settings: env=Hopper-v5 algo=sac steps=1e5 eval.episodes=2
    published: SAC 1,103, SimbaV2 2,821
  ant:
    settings: env=Ant-v5 algo=sac steps=1e5 eval.episodes=2
    published: SAC 747, SimbaV2 3,881

kept_out:
  ball_in_cup-catch:
    settings: env=dmc/ball_in_cup-catch algo=sac steps=5e4 eval.every=0
    published: SAC 958
  finger-spin:
    settings: env=dmc/finger-spin algo=sac steps=5e4 eval.every=0
    published: SAC 762
  double-pendulum:
    settings: env=InvertedDoublePendulum-v5 algo=sac steps=2e4 eval.every=0
    published: –
  bipedal-walker:
    settings: env=BipedalWalker-v3 algo=sac steps=5e4 eval.every=0
    published: RL Zoo's tuned SAC 298 at 500k steps

thorough:
  walker-run:
    settings: env=dmc/walker-run preset=thorough steps=5e4 eval.every=0
    published: SimbaV2 693
  cheetah-run:
    settings: env=dmc/cheetah-run preset=thorough steps=5e4 eval.every=0
    published: SimbaV2 602
  quadruped-run:
    settings: env=dmc/quadruped-run preset=thorough steps=5e4 eval.every=0
    published: SimbaV2 813
  finger-turn_hard:
    settings: env=dmc/finger-turn_hard preset=thorough steps=5e4 eval.every=0
    published: SimbaV2 533
  reacher-hard:
    settings: env=dmc/reacher-hard preset=thorough steps=5e4 eval.every=0
    published: SimbaV2 890
  pendulum-swingup:
    settings: env=dmc/pendulum-swingup preset=thorough steps=5e4 eval.every=0
    published: SimbaV2 826
  humanoid:
    settings: env=Humanoid-v5 preset=thorough steps=1e5 eval.every=0
    published: SimbaV2 1,329, XQC 3,265, FlashSAC 6,138

sparse:
  car-sac:
    settings: &car env=MountainCarContinuous-v0 algo=sac steps=5e4 eval.every=0
    published: RL Zoo's tuned SAC 94.7
  car-sac-white:
    settings: *car
    change: explore.noise=white
  car-dqn:
    settings: &dqn env=MountainCar-v0 algo=dqn steps=2e5 eval.every=0
    published: RL Zoo's tuned DQN −101
  car-dqn-white:
    settings: *dqn
    change: explore.noise=white
  car-pqn:
    settings: &pqn env=MountainCar-v0 algo=pqn steps=2e5 eval.every=0
  car-pqn-white:
    settings: *pqn
    change: explore.noise=white
  doorkey:
    settings: &doorkey env=MiniGrid-DoorKey-8x8-v0 algo=ppo steps=1e6 eval.every=1e5
  doorkey-bonus:
    settings: *doorkey
    change: explore.bonus=1
    published: DEIR 0.91 at 123k steps

minatar:
  breakout:
    settings: env=MinAtar/Breakout-v1 algo=pqn steps=5e6
    published: DQN 10, the best 17
  asterix:
    settings: env=MinAtar/Asterix-v1 algo=pqn steps=5e6
    published: DQN 17, the best 40
  spaceinvaders:
    settings: env=MinAtar/SpaceInvaders-v1 algo=pqn steps=5e6
    published: DQN 44, the best 185

atari:
  pong:
    settings: env=ALE/Pong-v5 algo=ppo env_args.repeat_action_probability=0 steps=5e5 eval.every=5e4 eval.episodes=1
    published: PPO 18.4 at 4.5M frames
  pong-longer:
    settings: env=ALE/Pong-v5 algo=ppo env_args.repeat_action_probability=0 steps=1e6 eval.every=1e5 eval.episodes=1
    published: PPO 18.4 at 4.5M frames

pixels:
  balance:
    settings: env=dmc/cartpole-balance algo=drq obs.shadows=false obs.reflections=false steps=3e4 eval.every=3e3 eval.episodes=1
    published: DrQ-v2 985, at full size on a GPU

ablation:
  recipe:
    settings: &recipe env=HalfCheetah-v5 algo=sac steps=3e4 eval.every=5e3 eval.episodes=1
  no-prediction:
    settings: *recipe
    change: algo.predict_change=false
  lean:
    settings: &lean env=HalfCheetah-v5 algo=sac steps=3e4 eval.every=5e3 eval.episodes=1 algo.predict_change=false algo.critic_hidden=null
  exploring:
    settings: *lean
    change: explore.noise=pink algo.warmup_steps=5000
  plain-layers:
    settings: *lean
    change: algo.residual=false algo.hidden=[128,128] algo.weight_decay=0
  slow-rates:
    settings: *lean
    change: algo.lr=3e-4 algo.lr_schedule=constant algo.tau=0.005
  less-entropy:
    settings: *lean
    change: algo.target_entropy=-1
  raw-rewards:
    settings: *lean
    change: algo.scale_rewards=false
  paper:
    settings: *lean
    change: preset=none
  categorical:
    settings: *lean
    change: algo=benchmarks/candidates.py:Categorical
  unit-norm:
    settings: *lean
    change: algo=benchmarks/candidates.py:UnitNorm
  delayed-actor:
    settings: *lean
    change: algo=benchmarks/candidates.py:Delayed
  more-updates:
    settings: *lean
    change: algo.updates_per_step=2
  hopper:
    settings: &hopper env=Hopper-v5 algo=sac steps=3e4 eval.every=0
  one-step:
    settings: *hopper
    change: replay.n_step=1
  quadruped:
    settings: &quadruped env=dmc/quadruped-run algo=sac steps=5e4 eval.every=5e3 eval.episodes=2
  quadruped-one-step:
    settings: *quadruped
    change: replay.n_step=1
  finger:
    settings: &finger env=dmc/finger-turn_hard algo=sac steps=5e4 eval.every=5e3 eval.episodes=2
  no-bonus:
    settings: *finger
    change: explore.bonus=0
  breakout:
    settings: &breakout env=MinAtar/Breakout-v1 algo=pqn steps=1e6 eval.every=2e5
  no-convolution:
    settings: *breakout
    change: algo.grids=false
  pong:
    settings: &pong env=ALE/Pong-v5 algo=ppo env_args.repeat_action_probability=0 steps=2e5 eval.every=5e4 eval.episodes=1
  raw-pixels:
    settings: *pong
    change: obs.normalize_images=false
  wide-kernels:
    settings: *pong
    change: algo.small_kernels=false

abilities:
  taxi-masked:
    settings: env=Taxi-v4 algo=dqn
    task: Taxi, DQN with its action mask
  bits20-her:
    settings: env=rlrun/BitFlip-v0 algo=dqn
    task: Flipping 20 bits, DQN with hindsight
    by_success: true
  bits20-plain:
    settings: env=rlrun/BitFlip-v0 algo=dqn replay.her=null
    task: Without hindsight
    by_success: true
  bits20-her-priorities-3step:
    settings: env=rlrun/BitFlip-v0 algo=dqn replay.prioritized=true replay.n_step=3
    task: With hindsight, priorities and 3-step returns
    by_success: true
  fetchreach-her:
    settings: env=FetchReach-v4 algo=sac
    task: FetchReach, SAC with hindsight, 20k steps
    by_success: true
  fruit-heads:
    settings: env=rlrun/Fruit-v0 algo=dqn
    task: Five fruits, a head for each site, `head_target=mean`
  fruit-summed:
    settings: env=rlrun/Fruit-v0 algo=dqn algo.heads=false
    task: One head, all else equal
  blind-recurrent:
    settings: env=examples/tasks.py:blind_cartpole algo.recurrent=true steps=1e5 eval.every=5e3
    task: CartPole without velocities, recurrent PPO, 100k steps
  blind-feedforward:
    settings: env=examples/tasks.py:blind_cartpole steps=3e5
    task: Without memory, 300k steps
  cue-recurrent:
    settings: env=examples/tasks.py:Cue algo.recurrent=true steps=2e4
    task: Remember a cue; 1 is perfect
  spot-dqn:
    settings: env=examples/tasks.py:Spot algo=dqn steps=3e3
    task: Find a spot in an image, DQN; 10 is perfect, 2.5 blind
  spot-ppo:
    settings: env=examples/tasks.py:Spot algo=ppo steps=1.6e4
    task: The same, PPO
  spot-drq:
    settings: env=examples/tasks.py:Spot algo=drq env_args.discrete=false steps=5e3
    task: The same, DrQ

critics:
  privileged-5k:
    settings: env=examples/partial.py:noisy_pendulum algo=sac steps=5e3
  sensors-5k:
    settings: env=examples/partial.py:noisy_pendulum algo=sac steps=5e3 obs.critic=[sensors]
  sensors-15k:
    settings: env=examples/partial.py:noisy_pendulum algo=sac steps=15e3 obs.critic=[sensors]

memory:
  pendulum-sac:
    settings: env=examples/partial.py:blind_pendulum algo=sac algo.recurrent=gru steps=3e4
  pendulum-td3:
    settings: env=examples/partial.py:blind_pendulum algo=td3 algo.recurrent=gru steps=3e4
  cartpole-dqn:
    settings: env=examples/tasks.py:blind_cartpole algo=dqn algo.recurrent=gru steps=2e5
  cheetah-sac:
    settings: env=examples/partial.py:blind_cheetah algo=sac algo.recurrent=gru steps=2e5 eval.every=5e4
  cheetah-sac-without:
    settings: env=examples/partial.py:blind_cheetah algo=sac steps=2e5 eval.every=5e4
  cheetah-ppo:
    settings: env=examples/partial.py:blind_cheetah algo=ppo algo.recurrent=gru steps=2e5 eval.every=5e4

costs:
  hopper-sac:
    settings: env=examples/speed_limits.py:hopper algo=sac cost.limit=25 steps=3e5 eval.every=5e4
  cheetah-sac:
    settings: env=examples/speed_limits.py:cheetah algo=sac cost.limit=25 steps=3e5 eval.every=5e4
  hopper-ppo:
    settings: env=examples/speed_limits.py:hopper algo=ppo cost.limit=25 steps=2e6 eval.every=4e5
  cheetah-ppo:
    settings: env=examples/speed_limits.py:cheetah algo=ppo cost.limit=25 steps=2e6 eval.every=4e5

lag:
  cartpole-0:
    settings: env=CartPole-v1 algo=ppo steps=2e4 actors.lag=0
  cartpole-1:
    settings: env=CartPole-v1 algo=ppo steps=2e4 actors.lag=1
  lunarlander-0:
    settings: env=LunarLander-v3 algo=ppo steps=1e6 actors.lag=0
  lunarlander-1:
    settings: env=LunarLander-v3 algo=ppo steps=1e6 actors.lag=1
  hopper-0:
    settings: env=Hopper-v5 algo=ppo steps=1e6 actors.lag=0
  hopper-1:
    settings: env=Hopper-v5 algo=ppo steps=1e6 actors.lag=1
