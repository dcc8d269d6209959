"""Mixtures of experts: choosing the experts of each token, sorting tokens by expert, and merging them again."""
