"""Trains any graph: sources of rows, the loop over epochs, clusters."""
