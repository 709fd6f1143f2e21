"""What the columns of a table are like, and the space in which a model sees them."""
