"""Bayes nets, hidden Markov models and MaxEnt, and the network model that is built on them."""
