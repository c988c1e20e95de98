"""MinAtar's games, each episode of which is made to depend on its seed alone."""

from typing import Any

import gymnasium as gym


class ForgetLastAction(gym.Wrapper[Any, Any, Any, Any]):
    """Forgets the last action at a reset, or sticky actions would repeat it afterwards."""

    def reset(self, **arguments: Any) -> Any:
        inner: Any = self.unwrapped
        inner.game.last_action = 0
        return super().reset(**arguments)
