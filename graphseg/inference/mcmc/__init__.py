"""Markov chain Monte Carlo: Gibbs, Metropolis and Swendsen-Wang."""
