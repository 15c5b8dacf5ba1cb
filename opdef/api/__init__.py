"""What users make and then call: operators, jitted functions and modules."""
