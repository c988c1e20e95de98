# Over dqn.yaml when algo.recurrent is on, which learns more steadily so.
replay:
  n_step: 5
explore:
  noise: white
