"""Desktop profiles: the schema, the GPU catalogue, label schemes and injection."""
