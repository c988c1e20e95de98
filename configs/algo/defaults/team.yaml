# For several agents, with any algorithm. Their returns vary more than most single agents' do.
eval:
  episodes: 50
  every: 50_000
