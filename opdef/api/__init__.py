"""What users make and then call: operators, jitted functions, modules and their gradients."""
