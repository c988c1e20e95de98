"""Actor, learner and evaluator: plain objects that know nothing of processes."""
