"""Recipes for the D4RL datasets behind our results. They read other people's policies from a folder."""
