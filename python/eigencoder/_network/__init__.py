"""How networks are set up and trained, written once above the backend seam."""
