"""What a node's labels say about its GPUs, and which node rules pick the right ones."""
