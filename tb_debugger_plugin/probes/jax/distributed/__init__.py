"""Jobs of `jax.distributed`: which rank this is, and the shards that it holds."""
