# The tables of scores.py: for each row, the overrides of `rlrun train`.
returns:
  cartpole-ppo: env=CartPole-v1 algo=ppo steps=1e5
  cartpole-dqn: env=CartPole-v1 algo=dqn steps=1e5
  pendulum-sac: env=Pendulum-v1 algo=sac steps=2e4 eval.every=2e3
  pendulum-td3: env=Pendulum-v1 algo=td3 steps=2e4 eval.every=2e3
  pendulum-ddpg: env=Pendulum-v1 algo=ddpg steps=2e4 eval.every=2e3
  acrobot-dqn: env=Acrobot-v1 algo=dqn steps=1e5
  lunarlander-ppo: env=LunarLander-v3 algo=ppo steps=1e6
  hopper-ppo: env=Hopper-v5 algo=ppo steps=1e6
  swingup-sac: env=dmc/cartpole-swingup algo=sac steps=5e4
  walker-sac: env=dmc/walker-walk algo=sac steps=5e4
  cheetah-sac: env=dmc/cheetah-run algo=sac steps=5e4

abilities:
  taxi-masked: env=Taxi-v4 algo=dqn
  bits20-her: env=rlrun/BitFlip-v0 algo=dqn
  bits20-plain: env=rlrun/BitFlip-v0 algo=dqn replay.her=null
  bits20-her-priorities-3step: env=rlrun/BitFlip-v0 algo=dqn replay.prioritized=true replay.n_step=3
  bits40-her: env=rlrun/BitFlip-v0 algo=dqn env_args.bits=40 steps=1.5e5
  fetchreach-her: env=FetchReach-v4 algo=sac
  pointmaze-her: env=PointMaze_UMaze-v3 algo=sac
  fruit-heads: env=rlrun/Fruit-v0 algo=dqn
  fruit-summed: env=rlrun/Fruit-v0 algo=dqn algo.heads=false
  blind-recurrent: env=examples/tasks.py:blind_cartpole algo.recurrent=true steps=1e5 eval.every=5e3
  blind-feedforward: env=examples/tasks.py:blind_cartpole steps=3e5
  cue-recurrent: env=examples/tasks.py:Cue algo.recurrent=true steps=2e4
  balance-pixels: env=dmc/cartpole-balance algo=drq steps=2e4 eval.every=0 eval.episodes=1
  spot-dqn: env=examples/tasks.py:Spot algo=dqn steps=3e3
  spot-ppo: env=examples/tasks.py:Spot algo=ppo steps=1.6e4
  spot-drq: env=examples/tasks.py:Spot algo=drq env_args.discrete=false steps=5e3
