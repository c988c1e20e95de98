# Over sac.yaml when algo.hidden is not the recipe's, so that it sizes the critics too.
algo:
  critic_hidden: null
