"""What the public estimators share: parameters, input checks, fitted state."""
