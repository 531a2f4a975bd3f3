"""Body models: their files, their meshes, and the few points of them that the solver needs."""
