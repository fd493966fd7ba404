"""What her.py, maddpg.py and sarsa.py need of their tasks: goals, teams and discrete actions."""
