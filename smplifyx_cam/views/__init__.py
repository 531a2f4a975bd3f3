"""Several still cameras, calibrated or not: one shape a person, and one pose an instant."""
