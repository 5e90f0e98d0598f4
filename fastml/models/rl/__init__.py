"""Reinforcement learning: Markov decision processes, value iteration and Q-learning."""
