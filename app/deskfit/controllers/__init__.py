"""Programs that watch a cluster and write to it."""
