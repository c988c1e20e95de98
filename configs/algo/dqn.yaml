name: dqn
