"""Tiny tasks for the scripts that learn by acting. As `--env toys:<id>`, they also stand for a user's own."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Aim(gym.Env):
    """Pays minus the distance of the action, in [0, 4], from 3. Its reward is an array, and it reuses `obs`."""

    def __init__(self, ends_after=None, repeats=True):
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (2,)), Box(0, 4, (1,))
        self.ends_after, self.repeats = ends_after, repeats

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.array([0, (self.np_random if self.repeats else np.random.default_rng()).random()], np.float32)
        return self.obs, {}

    def step(self, action):
        self.obs[0] += 1
        return self.obs, -abs(action - 3), self.obs[0] == self.ends_after, False, {}


class Reach(gym.Env):
    """A point that must be near its goal in a cube."""

    def __init__(self, stops=False, bonus=0):
        point = Box(-1, 1, (3,))
        self.observation_space = Dict(observation=point, achieved_goal=point, desired_goal=point)
        self.action_space, self.stops, self.bonus = point, stops, bonus

    def observe(self):
        return {"observation": self.point, "achieved_goal": self.point, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = self.np_random.uniform(-1, 1, (2, 3)).astype(np.float32)
        return self.observe(), {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.25) - 1.0 + self.bonus

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.stops and np.linalg.norm(achieved_goal - desired_goal) < 0.25

    def step(self, action):
        self.point = (self.point + 0.25 * action).clip(-1, 1)
        pair = self.point, self.goal, {}
        reward = self.compute_reward(*pair)
        return self.observe(), reward, self.compute_terminated(*pair), False, {"is_success": reward == self.bonus}


class Signal:
    """PettingZoo's parallel interface. The speaker sees a sign and says a word, and then the pointer gives the sign."""

    possible_agents = ["speaker", "pointer"]

    def __init__(self, steps=2):
        self.unwrapped, self.steps = self, steps
        self.observation_space = {"speaker": Box(-1, 1, (1,)), "pointer": Discrete(4)}.get
        self.action_space = {"speaker": Discrete(3, start=1), "pointer": Box(-2, 2, (1,))}.get

    def reset(self, seed=None):
        self.sign, self.agents, self.time = np.random.default_rng(seed).choice([-1.0, 1.0]), self.possible_agents, 0
        return {"speaker": [self.sign], "pointer": 0}, {"speaker": {"sign": self.sign}, "pointer": {}}

    def step(self, actions):
        assert all(self.action_space(name).contains(action) for name, action in actions.items())
        self.time += 1
        over = self.time == self.steps
        reward = -abs(actions["pointer"][0] - self.sign) if over else 0
        names, self.agents = self.agents, [] if over else self.agents
        each = [dict.fromkeys(names, value) for value in (reward, over, False, {"time": self.time})]
        return {"speaker": [self.sign], "pointer": actions["speaker"]}, *each


class Numbered:
    """Agents with NumPy's integers for names, which make new spaces on each call and leave one after the other."""

    possible_agents = [*np.arange(2)]

    def __init__(self):
        self.observation_space, self.action_space = (lambda _: Discrete(3)), (lambda _: Discrete(3))

    def reset(self, seed=None):
        self.agents = self.possible_agents
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        assert [*actions] == self.agents
        names, self.agents = self.agents, self.agents[:-1]
        total = sum(actions.values())
        terminations = {name: name not in self.agents for name in names}
        return actions, dict.fromkeys(names, np.array([total])), terminations, dict.fromkeys(names, False), {}


parallel_env = Signal
gym.register("Aim-v0", Aim, max_episode_steps=7)
gym.register("AimAndStop-v0", Aim, max_episode_steps=7, kwargs={"ends_after": 7})
gym.register("AimUnseeded-v0", Aim, max_episode_steps=7, kwargs={"repeats": False})
gym.register("Reach-v0", Reach, max_episode_steps=12)
gym.register("ReachForEver-v0", Reach)
gym.register("ReachAndStop-v0", Reach, max_episode_steps=12, kwargs={"stops": True})
gym.register("ReachForBonus-v0", Reach, max_episode_steps=12, kwargs={"bonus": 1})
