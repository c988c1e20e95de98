action_repeat: 2
