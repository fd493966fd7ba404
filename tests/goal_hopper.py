"""A task with goals that the demo dataset fits: --env goal_hopper:GoalHopper-v0"""

import gymnasium as gym


class GoalHopper(gym.Wrapper):
    def __init__(self, render_mode=None):
        super().__init__(gym.make("Hopper-v5", render_mode=render_mode))
        self.metadata = self.metadata | {"goals": True, "reference_scores": (0, 1000)}

    def reset(self, *, seed=None, options=None):
        obs, info = super().reset(seed=seed, options=options)
        return obs, info | {"goal": self.np_random.normal(size=obs.shape)}


gym.register("GoalHopper-v0", lambda **options: GoalHopper(**options))
