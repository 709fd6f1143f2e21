"""From parameters and data to a recipe, and from a recipe to a trained network."""
